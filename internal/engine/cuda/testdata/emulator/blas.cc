// cuBLASLt's column-major products, with the checks that the real one makes.
#include <cublasLt.h>

#include <algorithm>
#include <vector>

#include "emulator.h"

namespace {
constexpr int ALGORITHMS = 3;

struct Layout {
	cudaDataType type;
	uint64_t rows, cols;
	int64_t ld;
	size_t bytes() const { return (ld * (cols - 1) + rows) * (type == CUDA_R_32F ? 4 : 2); }
	float get(const void* p, size_t row, size_t col) const {
		return type == CUDA_R_32F ? ((const float*)p)[row + col * ld] : from_bf16(((const uint16_t*)p)[row + col * ld]);
	}
};

struct Operation {
	int32_t transpose_a = CUBLAS_OP_N;
};

struct Preference {
	uint64_t workspace = 0;
};

const Layout& layout(cublasLtMatrixLayout_t l) { return *(const Layout*)l; }

typedef float Floats __attribute__((vector_size(32)));

// Returns the products of A's columns with B's, as [column of B][column of A]. Both are in BF16.
std::vector<float> products(const Layout A, const uint16_t* a, const Layout B, const uint16_t* b) {
	// A run of A's columns is transposed, so that its sums are four vectors.
	constexpr size_t RUN = 32;
	std::vector<float> all(A.cols * B.cols), run(A.rows * RUN);
	for (size_t first = 0; first < A.cols; first += RUN) {
		const size_t count = std::min(RUN, A.cols - first);
		float* const transposed = run.data();
		for (size_t i = 0; i < count; i++)
			for (size_t l = 0; l < A.rows; l++) transposed[l * RUN + i] = from_bf16(a[l + (first + i) * A.ld]);
		for (size_t j = 0; j < B.cols; j++) {
			Floats sums[4] = {};
			for (size_t l = 0; l < A.rows; l++) {
#pragma GCC unroll 4
				for (size_t i = 0; i < 4; i++) {
					Floats some;
					memcpy(&some, transposed + l * RUN + 8 * i, sizeof some);
					sums[i] += some * from_bf16(b[l + j * B.ld]);
				}
			}
			memcpy(&all[j * A.cols + first], sums, count * sizeof(float));
		}
	}
	return all;
}
}  // namespace

#define OK(...) { __VA_ARGS__; return CUBLAS_STATUS_SUCCESS; }

const char* cublasLtGetStatusName(cublasStatus_t) { return "EMULATED_ERROR"; }
cublasStatus_t cublasLtGetProperty(libraryPropertyType type, int* value) OK(*value = type == MAJOR_VERSION ? 13 : 0)
cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) OK(require_context(); *handle = (cublasLtHandle_t) new int)
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) OK(delete (int*)handle)
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t d) OK(delete (Operation*)d)
cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* p) OK(*p = (cublasLtMatmulPreference_t) new Preference)
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t p) OK(delete (Preference*)p)
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t l) OK(delete (Layout*)l)

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* d, cublasComputeType_t compute, cudaDataType_t scale)
    OK(REQUIRE(compute == CUBLAS_COMPUTE_32F && scale == CUDA_R_32F); *d = (cublasLtMatmulDesc_t) new Operation)

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t d, cublasLtMatmulDescAttributes_t which, const void* value, size_t size)
    OK(REQUIRE(which == CUBLASLT_MATMUL_DESC_TRANSA && size == 4); ((Operation*)d)->transpose_a = *(const int32_t*)value)

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t p, cublasLtMatmulPreferenceAttributes_t which,
                                                    const void* value, size_t size) {
	if (which == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) OK(REQUIRE(size == 4))
	OK(REQUIRE(which == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES && size == 8); ((Preference*)p)->workspace = *(const uint64_t*)value)
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* l, cudaDataType type, uint64_t rows, uint64_t cols, int64_t ld)
    OK(REQUIRE(rows > 0 && cols > 0 && (uint64_t)ld >= rows && ld % 8 == 0); *l = (cublasLtMatrixLayout_t) new Layout{type, rows, cols, ld})

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t d, cublasLtMatmulPreference_t p, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[], int* found) {
	const uint64_t workspace = ((Preference*)p)->workspace;
	require_context();
	*found = std::min(wanted, ALGORITHMS);
	for (int i = 0; i < *found; i++) {
		results[i] = {{{layout(d).rows, layout(d).cols, layout(a).rows, workspace, (uint64_t)i}}, workspace, CUBLAS_STATUS_SUCCESS, 1, {}};
	}
	return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t operation, const void* alpha_at, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta_at, const void* c, cublasLtMatrixLayout_t c_layout,
                              void* d, cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* algo, void* workspace, size_t workspace_bytes,
                              cudaStream_t stream) {
	const Layout A = layout(a_layout), B = layout(b_layout), C = layout(c_layout), D = layout(d_layout);
	const float alpha = *(const float*)alpha_at, beta = *(const float*)beta_at;
	const size_t m = D.rows, n = D.cols, k = A.rows;
	REQUIRE(((Operation*)operation)->transpose_a == CUBLAS_OP_T && A.cols == m && B.rows == k && B.cols == n && C.rows == m && C.cols == n);
	REQUIRE(A.type == CUDA_R_16BF && B.type == CUDA_R_16BF && C.type == D.type && (D.type == CUDA_R_16BF || D.type == CUDA_R_32F));
	REQUIRE(algo->data[0] == m && algo->data[1] == n && algo->data[2] == k && algo->data[3] <= workspace_bytes);
	// The heuristics assume this alignment unless they are told another.
	REQUIRE(((size_t)a | (size_t)b | (size_t)c | (size_t)d | (size_t)workspace) % 256 == 0);
	const std::string algorithm = "algorithm-" + std::to_string(algo->data[4]);
	if (fault(("no-" + algorithm).c_str())) return CUBLAS_STATUS_NOT_SUPPORTED;
	const bool wrong = fault(("wrong-" + algorithm).c_str());
	enqueue(stream, [=] {
		trace("cublasLtMatmul " + algorithm);
		check_device(a, A.bytes()), check_device(b, B.bytes()), check_device(c, C.bytes()), check_device(d, D.bytes());
		check_device(workspace, workspace_bytes);
		begin_ordered_work(), note_write(d);
		if (fault("wrong-cublasLtMatmul")) return;
		const std::vector<float> sums = products(A, (const uint16_t*)a, B, (const uint16_t*)b);
		for (size_t j = 0; j < n; j++) {
			for (size_t i = 0; i < m; i++) {
				const float sum = (wrong ? -alpha : alpha) * sums[j * m + i] + (beta ? beta * C.get(c, i, j) : 0);
				if (D.type == CUDA_R_32F) ((float*)d)[i + j * D.ld] = sum;
				else ((uint16_t*)d)[i + j * D.ld] = to_bf16(sum);
			}
		}
	});
	return CUBLAS_STATUS_SUCCESS;
}
