// Enough of CUDA to run our kernels on the host.
//
// A block's threads take turns, each running until it ends or reaches __syncthreads. The blocks go
// from last to first, and the threads turn round each time, so code that counts on an order fails.

#include <ucontext.h>

struct Dim { unsigned x; };
static Dim threadIdx, blockIdx;

#define __global__
#define __device__ static
#define __shared__ static
#define __launch_bounds__(...)
#define memcpy __builtin_memcpy
#define MATHS(name) extern "C" float name##f(float); extern "C" double name(double);
MATHS(exp) MATHS(expm1) MATHS(log) MATHS(log1p) MATHS(tanh) MATHS(sqrt) MATHS(fabs)
template <class T> void atomicAdd(T* place, T value) { *place += value; }

static const int THREADS = 256;
static ucontext_t scheduler, threads[THREADS];
static char stacks[THREADS][1 << 15];
static void (*body)(long long*);
static long long* arguments;
static int ended;

static void __syncthreads() { swapcontext(&threads[threadIdx.x], &scheduler); }
static void thread() { body(arguments), ended++; }

static void prepare(int i) {
    getcontext(&threads[i]);
    threads[i].uc_stack = {stacks[i], 0, sizeof stacks[i]};
    threads[i].uc_link = &scheduler;
    makecontext(&threads[i], thread, 0);
}

// Gives 1 if some of a block's threads ended while others were waiting for them.
static int run_block() {
    ended = 0;
    prepare(threadIdx.x = 0);
    swapcontext(&scheduler, &threads[0]);
    if (ended) {  // with no waiting, the others need no stacks of their own
        for (threadIdx.x = THREADS - 1; threadIdx.x; threadIdx.x--) body(arguments);
        return 0;
    }
    for (int i = 1; i < THREADS; i++) prepare(i);
    for (int turn = 0; !ended; turn++)
        for (int i = !turn; i < THREADS; i++)
            swapcontext(&scheduler, &threads[threadIdx.x = turn % 2 ? THREADS - 1 - i : i]);
    return ended != THREADS;
}

static int run(void (*call)(long long*), unsigned blocks, long long* given) {
    body = call, arguments = given;
    for (blockIdx.x = blocks; blockIdx.x--;)
        if (run_block()) return 1;
    return 0;
}

