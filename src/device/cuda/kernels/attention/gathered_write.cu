// Stores a row's inputs in a cache that has a latent or an index. A page has the latents and then the rotary keys; or
// the usual keys and values, and then the index keys. Each part is laid out as a head's keys are.
// Constants: PARTS (types) and THREADS.
#include "chain.cuh"

// Input INDEX, whose first head lies OFFSET into a page. Whole warps store, since codes share their scales.
template <int INDEX, class Store, int OFFSET> struct Part {
    static constexpr int EACH = div_up(Store::WIDTH, THREADS);
    float xs[EACH];

    INLINE Part(const kerf_cuda_args &args) {
        const float *in = row_at<float>(INDEX ? args.inputs[max(INDEX - 1, 0)] : args.chains[0].in, blockIdx.x);
        UNROLL for (int i = 0; i < EACH; i++) xs[i] = in[min(i * THREADS + (int)threadIdx.x, Store::WIDTH - 1)];
    }

    INLINE void store(const kerf_cuda_args &args) const {
        char *out = Store::row(args, args.chains[0], blockIdx.x) + OFFSET;
        UNROLL for (int i = 0; i < EACH; i++) {
            if (i * THREADS + threadIdx.x >= Store::WIDTH) continue;
            Store::put(out, i * THREADS + threadIdx.x, Store::fits(xs[i]) ? xs[i] : not_a_number());
            if (!Store::fits(xs[i])) note_nan(args, blockIdx.x);
        }
    }
};

template <class... Parts> INLINE void store_all(const kerf_cuda_args &args, const Parts &...parts) {
    (parts.store(args), ...);
}

template <class... Parts> INLINE void write(const kerf_cuda_args &args) { store_all(args, Parts(args)...); }

KERNEL(THREADS, 1)(PARAMETER kerf_cuda_args args) {
    let_next_launch_start();
    if (blockIdx.x >= step_of(args).rows) return;
    wait_for_inputs(args);
    write<PARTS>(args);
}
