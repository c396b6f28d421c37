// RUN: intarsia-opt %s -p 'convert-nn-to-cpu{target="aarch64" cpu="cortex-a53" precision="float16"}' | filecheck %s --check-prefix=A53
// RUN: intarsia-opt %s -p 'convert-nn-to-cpu{target="aarch64" cpu="cortex-a76" precision="float16"}' | filecheck %s --check-prefix=A76
// RUN: intarsia-opt %s -p 'convert-nn-to-cpu{target="aarch64" cpu="cortex-a710"}' | filecheck %s --check-prefix=A710
// RUN: intarsia-opt %s -p 'convert-nn-to-cpu{target="web" cpu="simd128"}' | filecheck %s --check-prefix=WASM
// RUN: intarsia-opt %s -p 'convert-nn-to-cpu{target="web" cpu="relaxed-simd"}' | filecheck %s --check-prefix=RELAXED

// Each processor multiplies bytes in its own way.
// A53-LABEL:     @bytes
// A53-NEXT:      cpu.matmul{{.*}} multiply = "i8_pairs"
// A76-LABEL:     @bytes
// A76-NEXT:      cpu.matmul{{.*}} multiply = "i8_dot"
// A710-LABEL:    @bytes
// A710-NEXT:     cpu.matmul{{.*}} multiply = "i8_matrix"
// WASM-LABEL:    @bytes
// WASM-NEXT:     cpu.matmul{{.*}} multiply = "i16", tile = [4, 2]
// RELAXED-LABEL: @bytes
// RELAXED-NEXT:  cpu.matmul{{.*}} multiply = "u8_dot"
nn.graph @bytes(%x: tensor<120x64xi8>) {
  %w = nn.constant 3 : tensor<64x64xi8>
  %y = nn.matmul(%x, %w) : tensor<120x64xi32>
  nn.yield(%y)
}

// Two products with -128 overflow 16 bits.
// A53-LABEL: @lowest_weight
// A53-NEXT:  cpu.matmul{{.*}} multiply = "i16"
nn.graph @lowest_weight(%x: tensor<120x64xi8>) {
  %w = nn.constant -128 : tensor<64x64xi8>
  %y = nn.matmul(%x, %w) : tensor<120x64xi32>
  nn.yield(%y)
}

// A depthwise layer interleaves its rows where a dot product gains by it.
// A53-LABEL:  @depthwise
// A53-NOT:    multiply
// A76-LABEL:  @depthwise
// A76:        cpu.depthwise{{.*}} multiply = "i8_dot"
// WASM-LABEL: @depthwise
// WASM:       cpu.depthwise{{.*}} multiply = "i16"
nn.graph @depthwise(%x: tensor<1x14x14x32xi8>) {
  %w = nn.constant 3 : tensor<32x3x3x1xi8>
  %y = nn.conv(%x, %w) {layout = "nhwc", groups = 32} : tensor<1x12x12x32xi32>
  nn.yield(%y)
}

// Float16 needs both the request and the processor. The tensors stay in float32.
// A53-LABEL:  @floats
// A53-NOT:    f16
// A76-LABEL:  @floats
// A76-NEXT:   cpu.matmul{{.*}} multiply = "f16"{{.*}} tensor<120x64xf32>
// A710-LABEL: @floats
// A710-NOT:   f16
nn.graph @floats(%x: tensor<120x64xf32>) {
  %w = nn.constant 0.5 : tensor<64x64xf32>
  %y = nn.matmul(%x, %w) : tensor<120x64xf32>
  nn.yield(%y)
}

// Weights beyond its range, and weights that are not constants, are multiplied in float32.
// A76-LABEL: @kept
// A76-NOT:   f16
nn.graph @kept(%x: tensor<120x64xf32>, %v: tensor<64x64xf32>) {
  %w = nn.constant 70000.0 : tensor<64x64xf32>
  %y = nn.matmul(%x, %w) : tensor<120x64xf32>
  %z = nn.matmul(%y, %v) : tensor<120x64xf32>
  nn.yield(%z)
}
