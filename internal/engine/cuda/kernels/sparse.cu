// The module for sparse attention. It has attention's definitions, and INDEX_DIM, an index key's padded size.
#include "common.cuh"

#include "sparse_args.h"

#include "index.cu"

#include "items.cuh"
#include "softmax.cuh"
#include "tiles.cuh"
#include "products.cuh"

#include "attend_runs.cu"
