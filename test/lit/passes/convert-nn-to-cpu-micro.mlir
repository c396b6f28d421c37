// RUN: intarsia-opt %s -p 'convert-nn-to-cpu{target="thumb" cpu="cortex-m4"}' | filecheck %s
// RUN: intarsia-opt %s -p 'convert-nn-to-cpu{target="thumb" cpu="cortex-m55"}' | filecheck %s --check-prefix=MVE
// RUN: intarsia-opt %s -p 'convert-nn-to-cpu{target="thumb-freestanding-eabi" cpu="cortex-m4"}' | filecheck %s --check-prefix=SOFT

// CHECK-LABEL: @one_row_needs_no_scratch
// CHECK-NEXT: cpu.micro_product(%x) : tensor<1x8xi32>
nn.graph @one_row_needs_no_scratch(%x: tensor<1x16xi8>) {
  %w = nn.constant 3 : tensor<16x8xi8>
  %y = nn.matmul(%x, %w) : tensor<1x8xi32>
  nn.yield(%y)
}

// The DSP extension widens three rows into scratch. Helium reads them where they lie.
// CHECK-LABEL: @many_rows
// CHECK-NEXT: cpu.micro_product(%x) {scratch = 96, pixels = 6}
// MVE-LABEL: @many_rows
// MVE-NEXT: cpu.micro_product(%x) {extension = "mve", pixels = 6}
nn.graph @many_rows(%x: tensor<100x16xi8>) {
  %w = nn.constant 3 : tensor<16x8xi8>
  %y = nn.matmul(%x, %w) : tensor<100x8xi32>
  nn.yield(%y)
}

// A patch would be more than a tenth of the tensors.
// CHECK-LABEL: @no_room_for_a_patch
// CHECK-NEXT: cpu.micro(%x)
nn.graph @no_room_for_a_patch(%x: tensor<1x4x4x16xi8>) {
  %w = nn.constant 3 : tensor<4x3x3x16xi8>
  %y = nn.conv(%x, %w) {layout = "nhwc"} : tensor<1x2x2x4xi32>
  nn.yield(%y)
}

// CHECK-LABEL: @weights_that_outgrow_a_byte
// CHECK-NEXT: cpu.loops
nn.graph @weights_that_outgrow_a_byte(%x: tensor<1x16xu8>) {
  %w = nn.constant 255 : tensor<16x8xu8, scale 0.1, zero 100>
  %y = nn.matmul(%x, %w) : tensor<1x8xi32>
  nn.yield(%y)
}

// The activations are never stored in 32 bits.
// CHECK-LABEL: @sixteen_bits
// CHECK-NEXT: cpu.micro_product(%x)
nn.graph @sixteen_bits(%x: tensor<1x16xi16, scale 0.1, zero 0>) {
  %wide = nn.rescale(%x) {multipliers = [1073741824], shifts = [30], rounding = "double"} : tensor<1x16xi32>
  %w = nn.constant 3 : tensor<16x8xi32>
  %y = nn.matmul(%wide, %w) : tensor<1x8xi32>
  nn.yield(%y)
}

// CHECK-LABEL: @floats
// CHECK-NEXT: cpu.micro_product
// SOFT-LABEL: @floats
// SOFT-NEXT: cpu.loops
nn.graph @floats(%x: tensor<1x16xf32>) {
  %w = nn.constant 3.0 : tensor<16x8xf32>
  %y = nn.matmul(%x, %w) : tensor<1x8xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @pool_and_clamp
// CHECK: cpu.micro_pool(%x)
// CHECK: cpu.micro_map(%x)
nn.graph @pool_and_clamp(%x: tensor<1x4x4x8xi8>) {
  %y = nn.pool(%x) {combine = "max", layout = "nhwc", kernel = [2, 2]} : tensor<1x3x3x8xi8>
  %z = nn.clamp(%x) {low = 0.0} : tensor<1x4x4x8xi8>
  nn.yield(%y, %z)
}
