// Enough of CUDA to run our kernels on the host, as blocks of one thread each.

struct Dim { unsigned x, y; };
static thread_local Dim threadIdx{0}, blockDim{1}, blockIdx, gridDim;

#define __global__
#define __device__
#define __shared__
#define __launch_bounds__(...)
#define __syncthreads()
#define MATHS(name) \
    static float name(float x) { return __builtin_##name##f(x); } \
    static double name(double x) { return __builtin_##name(x); }
namespace maths { MATHS(exp) MATHS(log) MATHS(sqrt) MATHS(tanh) }
#define exp maths::exp
#define log maths::log
#define sqrt maths::sqrt
#define tanh maths::tanh
template <class V> void atomicAdd(V* place, V value) { *place += value; }

// A GPU takes any bytes as arguments. Here they must have the kernel's types, named as NumPy does.
static char letter(const float*) { return 'f'; }
static char letter(const double*) { return 'd'; }
static char letter(const int*) { return 'i'; }
static char letter(const long long*) { return 'l'; }
template <class S, class = decltype(S::each)> static char letter(S) { return 'V'; }
static char letter(double) { return 'D'; }
static char letter(long long) { return 'L'; }

struct InOrder {
    template <class F, class... A> InOrder(F kernel, A... args) { kernel(args...); }
};

template <class A> A take(char*& next) {
    next += sizeof(A);
    return *(A*)(next - sizeof(A));
}

template <class... A> int run(void (*kernel)(A...), Dim grid, const char* types, char* args) {
    const char wanted[] = {letter(A())..., 0};
    if (__builtin_strcmp(wanted, types)) return 1;
    gridDim = grid;
    for (blockIdx.y = 0; blockIdx.y < grid.y; blockIdx.y++)
        for (blockIdx.x = 0; blockIdx.x < grid.x; blockIdx.x++) {
            char* next = args;
            InOrder{kernel, take<A>(next)...};
        }
    return 0;
}

#define LAUNCHER(kernel) \
    extern "C" int launch(unsigned x, unsigned y, const char* types, char* args) { \
        return run(kernel, Dim{x, y}, types, args); \
    }
