// RUN: intarsia-opt %s -p 'pack-weights{format=int4}' | filecheck %s
// RUN: intarsia-opt %s -p 'pack-weights{format=float16}' | filecheck %s --check-prefix HALF
// RUN: intarsia-opt %s -p pack-weights | filecheck %s --check-prefix TIED

// CHECK-LABEL: @rows_are_padded_to_whole_blocks
// CHECK: nn.constant {{.*}} : tensor<48x32xu8>
// CHECK-NEXT: nn.constant {{.*}} : tensor<48x2xf16>
// CHECK-NEXT: nn.packed_matmul{{.*}} {may_round = true} : tensor<3x48xf32> loc("layer")
// CHECK: nn.add
// HALF-LABEL: @rows_are_padded_to_whole_blocks
// HALF: nn.constant {{.*}} : tensor<48x40xf16>
// HALF-NEXT: nn.packed_matmul{{.*}} {bits = 16}
// TIED-LABEL: @rows_are_padded_to_whole_blocks
// TIED-NOT: packed
// TIED: nn.matmul
nn.graph @rows_are_padded_to_whole_blocks(%x: tensor<3x40xf32>) {
  %w = nn.constant 0.5 : tensor<40x48xf32>
  %bias = nn.constant 7.0 : tensor<48xf32>
  %y = nn.matmul(%x, %w, %bias) : tensor<3x48xf32> loc("layer")
  nn.yield(%y)
}

// CHECK-LABEL: @a_tied_table_gives_logits_in_8_bits
// CHECK: nn.packed_gather{{.*}} {bits = 8}
// CHECK: nn.packed_matmul{{.*}} {may_round = true} : tensor<3x64xf32>
// CHECK: nn.packed_matmul{{.*}} {bits = 8, may_round = true} : tensor<3x4096xf32>
// TIED-LABEL: @a_tied_table_gives_logits_in_8_bits
// TIED: nn.packed_gather{{.*}} {bits = 32}
// TIED: nn.matmul
// TIED: nn.packed_matmul{{.*}} {bits = 32}
nn.graph @a_tied_table_gives_logits_in_8_bits(%ids: tensor<3xi64>) {
  %table = nn.constant 0.25 : tensor<4096x64xf32>
  %x = nn.gather(%table, %ids) {axis = 0} : tensor<3x64xf32>
  %w = nn.constant 0.5 : tensor<64x64xf32>
  %h = nn.matmul(%x, %w) : tensor<3x64xf32>
  %head = nn.constant 0.25 : tensor<64x4096xf32>
  %y = nn.matmul(%h, %head) : tensor<3x4096xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @not_a_small_an_infinite_or_a_variable_weight
// CHECK-NOT: packed
// CHECK-COUNT-3: nn.matmul
nn.graph @not_a_small_an_infinite_or_a_variable_weight(%x: tensor<32x32xf32>) {
  %small = nn.constant 0.5 : tensor<32x8xf32>
  %a = nn.matmul(%x, %small) : tensor<32x8xf32>
  %infinite = nn.constant inf : tensor<32x32xf32>
  %b = nn.matmul(%x, %infinite) : tensor<32x32xf32>
  %c = nn.matmul(%x, %x) : tensor<32x32xf32>
  nn.yield(%a, %b, %c)
}

// CHECK-LABEL: @not_a_table_of_rotary_factors
// CHECK-NOT: packed
// CHECK: nn.gather
nn.graph @not_a_table_of_rotary_factors(%x: tensor<3x32xf32>, %positions: tensor<3xi64>) {
  %sines = nn.constant 0.5 : tensor<64x32xf32>
  %rows = nn.gather(%sines, %positions) {axis = 0} : tensor<3x32xf32>
  %y = nn.mul(%x, %rows) : tensor<3x32xf32>
  nn.yield(%y)
}

// HALF-LABEL: @not_beyond_float16
// HALF-NOT: packed
// HALF: nn.matmul
nn.graph @not_beyond_float16(%x: tensor<3x32xf32>) {
  %w = nn.constant 70000.0 : tensor<32x32xf32>
  %y = nn.matmul(%x, %w) : tensor<3x32xf32>
  nn.yield(%y)
}
