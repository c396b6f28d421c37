// RUN: intarsia-opt %s -p 'convert-nn-to-cpu{target="thumb" cpu="cortex-m4"}' | filecheck %s

// CHECK-LABEL: @eight_bits_need_no_scratch
// CHECK-NEXT: cpu.micro(%x) : tensor<1x8xi32>
nn.graph @eight_bits_need_no_scratch(%x: tensor<1x16xi8>) {
  %w = nn.constant 3 : tensor<16x8xi8>
  %y = nn.matmul(%x, %w) : tensor<1x8xi32>
  nn.yield(%y)
}

// CHECK-LABEL: @weights_that_outgrow_a_byte
// CHECK-NEXT: cpu.loops
nn.graph @weights_that_outgrow_a_byte(%x: tensor<1x16xu8>) {
  %w = nn.constant 255 : tensor<16x8xu8, scale 0.1, zero 100>
  %y = nn.matmul(%x, %w) : tensor<1x8xi32>
  nn.yield(%y)
}

// CHECK-LABEL: @floats
// CHECK-NEXT: cpu.loops
nn.graph @floats(%x: tensor<1x16xf32>) {
  %w = nn.constant 3.0 : tensor<16x8xf32>
  %y = nn.matmul(%x, %w) : tensor<1x8xf32>
  nn.yield(%y)
}
