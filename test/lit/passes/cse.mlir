// RUN: intarsia-opt %s -p cse | filecheck %s

// CHECK-LABEL: @equal_ops
// CHECK: nn.yield(%a, %a)
nn.graph @equal_ops(%x: tensor<64xf32>) {
  %c = nn.constant 2.0 : tensor<64xf32>
  %d = nn.constant 2.0 : tensor<64xf32>
  %a = nn.add(%x, %c) : tensor<64xf32>
  %b = nn.add(%d, %x) : tensor<64xf32>
  nn.yield(%a, %b)
}

// CHECK-LABEL: @order_matters_in_a_difference
// CHECK: nn.yield(%a, %b)
nn.graph @order_matters_in_a_difference(%x: tensor<2xf32>, %y: tensor<2xf32>) {
  %a = nn.sub(%x, %y) : tensor<2xf32>
  %b = nn.sub(%y, %x) : tensor<2xf32>
  nn.yield(%a, %b)
}

// CHECK-LABEL: @the_two_zeros_differ
// CHECK: nn.yield(%a, %b)
nn.graph @the_two_zeros_differ {
  %a = nn.constant 0.0 : tensor<2xf32>
  %b = nn.constant -0.0 : tensor<2xf32>
  nn.yield(%a, %b)
}

// CHECK-LABEL: @scales_differ
// CHECK: nn.yield(%a, %b)
nn.graph @scales_differ(%x: tensor<2xf32>) {
  %a = nn.quantize(%x) : tensor<2xi8, scale 0.5, zero 0>
  %b = nn.quantize(%x) : tensor<2xi8, scale 0.25, zero 0>
  nn.yield(%a, %b)
}

// CHECK-LABEL: @each_layer_widens_its_own_operand
// CHECK: nn.yield(%a, %b)
nn.graph @each_layer_widens_its_own_operand(%x: tensor<2xi8, scale 0.5, zero 3>) {
  %a = nn.rescale(%x) {multipliers = [2], shifts = [1], rounding = "single"} : tensor<2xi32>
  %b = nn.rescale(%x) {multipliers = [2], shifts = [1], rounding = "single"} : tensor<2xi32>
  nn.yield(%a, %b)
}
