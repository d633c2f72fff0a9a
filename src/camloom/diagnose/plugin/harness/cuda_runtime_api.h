// All that TensorRT's headers need from CUDA's, so that the harness compiles without a CUDA toolkit.
#pragma once
typedef struct CUstream_st* cudaStream_t;
typedef struct CUevent_st* cudaEvent_t;
