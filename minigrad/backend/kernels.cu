// The GPU's kernels. `cuda.py` compiles one at a time: it defines the kernel's name in capitals,
// T (float or double), I (the integer type of token ids) and, for a traced formula, STEP.
// Every loop strides by the size of the block or the grid, so any launch size is right.

typedef long long Size;
#define KERNEL extern "C" __global__ void
#define IN_BLOCK(j, n) for (Size j = threadIdx.x; j < (n); j += blockDim.x)
#define IN_GRID(i, n) \
    for (Size i = (Size)blockIdx.x * blockDim.x + threadIdx.x; i < (n); i += (Size)gridDim.x * blockDim.x)

// The sum or the maximum of one value from each thread of a block, whose size is a power of two.
template <bool maximum, typename V> __device__ V over_block(V value) {
    __shared__ V values[1024];
    __syncthreads();
    values[threadIdx.x] = value;
    for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) {
            const V a = values[threadIdx.x], b = values[threadIdx.x + half];
            values[threadIdx.x] = maximum ? (a > b ? a : b) : a + b;
        }
    }
    __syncthreads();
    return values[0];
}

#ifdef JOBS
// Arrays of one size, such as a parameter with its gradient and state. Row y of the grid has job y.
struct Job { Size size; T* arrays[ARRAYS]; };
struct Jobs { Job each[JOBS]; };
#endif

#ifdef APPLY
KERNEL apply(const Jobs jobs NUMBERS) {
    const Job job = jobs.each[blockIdx.y];
    IN_GRID(i, job.size) { STEP }
}
#endif

#ifdef UNFOLD
// From x (batch, time, channels) to windows (batch, count, width, channels), and back.
KERNEL unfold(const T* x, T* windows, double fill, Size time, Size channels, Size count,
              Size width, Size stride, Size dilation, Size before, Size size) {
    IN_GRID(i, size) {
        const Size tap = i / channels, window = tap / width;
        const Size t = window % count * stride + tap % width * dilation - before;
        const bool inside = 0 <= t && t < time;
        windows[i] = inside ? x[(window / count * time + t) * channels + i % channels] : (T)fill;
    }
}
#endif

#ifdef FOLD
KERNEL fold(const T* windows, T* x, Size time, Size channels, Size count,
            Size width, Size stride, Size dilation, Size before, Size size) {
    IN_GRID(i, size) {
        const Size position = i / channels, first = position / time * count;
        T sum = 0;
        for (int k = 0; k < width; k++) {
            const int start = position % time + before - k * dilation, window = start / (int)stride;
            if (start >= 0 && window * stride == start && window < count)
                sum += windows[((first + window) * width + k) * channels + i % channels];
        }
        x[i] = sum;
    }
}
#endif

#ifdef ADD_ROWS
KERNEL add_rows(T* table, const I* ids, const T* rows, Size length, Size width, Size size) {
    IN_GRID(i, size) {
        const Size id = ids[i / width];
        atomicAdd(&table[(id < 0 ? id + length : id) * width + i % width], rows[i]);
    }
}
#endif

#ifdef ADD_SQUARES
KERNEL add_squares(const Jobs jobs, double* total) {
    const Job job = jobs.each[blockIdx.y];
    if ((Size)blockIdx.x * blockDim.x >= job.size) return;
    double sum = 0;
    IN_GRID(i, job.size) sum += (double)job.arrays[0][i] * job.arrays[0][i];
    sum = over_block<false>(sum);
    if (threadIdx.x == 0) atomicAdd(total, sum);
}
#endif

#ifdef CLIPPING
KERNEL clipping(double* norm, double* scale, double most, Size size) {
    IN_GRID(i, size) {
        norm[i] = sqrt(norm[i]);  // it arrives as the sum of squares
        scale[i] = norm[i] + 1e-6 <= most ? 1 : most / (norm[i] + 1e-6);
    }
}
#endif

#ifdef DROPOUT_MASK
KERNEL dropout_mask(T* mask, const Size* seed, double p, Size size) {
    IN_GRID(i, size) {
        // SplitMix64 (Steele, Lea and Flood, 2014): its i-th number needs none of those before it.
        unsigned long long bits = *seed + (i + 1) * 0x9E3779B97F4A7C15ULL;
        bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL;
        bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL;
        mask[i] = (bits >> 32) < p * 4294967296.0 ? 0 : 1 / (1 - p);
    }
}
#endif

// In these two, x is (before, time, after), and each thread follows one lane through time.
#ifdef RUNNING_MAX
KERNEL running_max(const T* __restrict__ x, T* __restrict__ out, Size time, Size after, Size lanes) {
    IN_GRID(lane, lanes) {
        Size i = lane / after * time * after + lane % after;
        T record = x[i];
        for (Size t = 0; t < time; t++, i += after) {
            if (x[i] > record || x[i] != x[i]) record = x[i];
            out[i] = record;
        }
    }
}
#endif

#ifdef RUNNING_MAX_GRADIENT
KERNEL running_max_gradient(const T* __restrict__ grad, const T* __restrict__ x,
                            const T* __restrict__ out, T* __restrict__ d_x,
                            Size time, Size after, Size lanes) {
    IN_GRID(lane, lanes) {
        Size i = (lane / after * time + time - 1) * after + lane % after;
        T owed = 0;
        for (Size t = time - 1; t >= 0; t--, i -= after) {
            owed += grad[i];
            const bool record = x[i] == out[i] || t == 0;
            d_x[i] = record ? owed : 0;
            if (record) owed = 0;
        }
    }
}
#endif

#ifdef SOFTMAX_ERRORS
// A block turns one row of logits, less the bias, into softmax - one-hot.
KERNEL softmax_errors(T* scores, const T* b, const I* targets, T* losses, double scale,
                      Size biased, Size size) {
    T* row = scores + blockIdx.x * size;
    const Size target = targets[blockIdx.x];
#define LOGIT(j) (biased ? row[j] + b[j] : row[j])
    T top = LOGIT(target), total = 0;
    const T picked = top;
    IN_BLOCK(j, size) top = LOGIT(j) > top ? LOGIT(j) : top;
    top = over_block<true>(top);
    IN_BLOCK(j, size) total += exp(LOGIT(j) - top);
    total = over_block<false>(total);
    const T inverse = 1 / total;
    IN_BLOCK(j, size) row[j] = exp(LOGIT(j) - top) * inverse - (j == target);
    if (threadIdx.x == 0) losses[blockIdx.x] = (log(total) - (picked - top)) * (T)scale;
}
#endif

// The recurrent loop. Sequences don't depend on each other, so a block takes one through steps
// first to last - 1. With `whole`, it also multiplies by U, and the loop needs just one launch.
#ifdef GATES
// For each gate g: out[g] = vectors[g] @ U[g], in this block's row of the batch.
__device__ void times_U(const T* vectors, Size apart, const T* __restrict__ U, T* out, Size slab, int hidden) {
    __shared__ T staged[GATES * 640];  // no wider layer is run whole
    __syncthreads();
    for (int k = threadIdx.x; k < GATES * hidden; k += blockDim.x)
        staged[k] = vectors[k / hidden * apart + (Size)blockIdx.x * hidden + k % hidden];
    __syncthreads();
    for (int k = threadIdx.x; k < GATES * hidden; k += blockDim.x) {
        const int g = k / hidden, j = k % hidden;
        const T *vector = staged + g * hidden, *column = U + g * hidden * hidden + j;
        T sum = 0, weights[16];
        int i = 0;
        for (; i + 16 <= hidden; i += 16) {  // memory is slow to answer, so ask for many at once
#pragma unroll
            for (int n = 0; n < 16; n++) weights[n] = column[(i + n) * hidden];
#pragma unroll
            for (int n = 0; n < 16; n++) sum += vector[i + n] * weights[n];
        }
#pragma unroll 4
        for (; i < hidden; i++) sum += vector[i] * column[i * hidden];
        out[g * slab + (Size)blockIdx.x * hidden + j] = sum;
    }
    __syncthreads();
}
#endif

#ifdef LOOP_FORWARD
KERNEL __launch_bounds__(1024, 1) loop_forward(T* gates, T* states, const T* U, T* Uh,
                    Size time, Size hidden, Size first, Size last, Size whole) {
    const Size slab = gridDim.x * hidden;
    for (Size t = first; t < last; t++) {
        if (whole) times_U(states + t * slab, 0, U, Uh, slab, hidden);
        IN_BLOCK(j, hidden) {
            const Size i = blockIdx.x * hidden + j;
            STEP
        }
    }
}
#endif

#ifdef LOOP_BACKWARD
// It runs down to t = -1, where there is nothing to do but gather the first state's gradient.
KERNEL __launch_bounds__(1024, 1) loop_backward(T* gates, T* states, const T* U_T, T* through_U,
                     const T* d_out, T* d_state, T* d_Wx, T* d_Uh,
                     Size time, Size hidden, Size first, Size last, Size whole) {
    const Size slab = gridDim.x * hidden;
    for (Size t = last - 1; t >= first; t--) {
        if (whole && t + 1 < time) times_U(d_Uh + (t + 1) * slab, time * slab, U_T, through_U, slab, hidden);
        IN_BLOCK(j, hidden) {
            const Size i = blockIdx.x * hidden + j;
            for (int g = 0; g < GATES && t + 1 < time; g++) d_state[i] += through_U[g * slab + i];
            if (t < 0) continue;
            for (int s = 0; s < STATES; s++) d_state[s * slab + i] += d_out[(s * time + t) * slab + i];
            STEP
        }
    }
}
#endif
