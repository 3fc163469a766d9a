// Attention's module. It is compiled for each shape of tiles, which a fast path may change.
#include "common.cuh"

#include "items.cuh"
#include "softmax.cuh"
#include "tiles.cuh"
#include "products.cuh"

#include "attend.cu"
#include "merge.cu"
#include "prefix.cu"
