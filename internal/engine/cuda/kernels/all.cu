// The one module that a node compiles.
#include "common.cuh"

#include "attend.cu"
#include "rows.cu"
#include "sample.cu"
#include "write_kv.cu"
