// What both kernels of the experts' matmuls know of a warp's tile. It has a panel each of a gate and an up, or two
// neighbouring panels.
// Constants: those of the ring; the types FIRST_PANEL, SECOND_PANEL, EPILOGUE_OP and STORE; and one expert's ROWS.
#pragma once
#include "chain.cuh"
#include "multiply.cuh"
#include "weights.cuh"
#if E4M3
#include "e4m3_multiply.cuh"
#endif

using Next = EPILOGUE_OP;
using Store = STORE;
constexpr bool GATED = Next::OPERAND == Operand::up;
constexpr u32 PANELS = ROWS / PANEL;

struct Tile {
    using First = FIRST_PANEL;
    using Second = SECOND_PANEL;
    static constexpr bool QUANTIZED = First::QUANTIZED || Second::QUANTIZED;

    static INLINE u32 panel(u32 tile, int side) { return GATED ? tile : 2 * tile + side; }
};
