// RUN: intarsia-opt %s -p per-channel-weights | filecheck %s

// CHECK-LABEL: @one_scale_is_repeated
// CHECK-NEXT: nn.constant [1, 2, 3] : tensor<1x3xi8, axis 1, scale [0.25, 0.25, 0.25], zero 0>
nn.graph @one_scale_is_repeated(%x: tensor<1x1xi8, scale 0.5, zero 3>) {
  %w = nn.constant [1, 2, 3] : tensor<1x3xi8, scale 0.25, zero 0>
  %y = nn.matmul(%x, %w) : tensor<1x3xi32>
  nn.yield(%y)
}

// CHECK-LABEL: @an_activation_is_no_weight
// CHECK-NEXT: nn.matmul(%x, %x)
nn.graph @an_activation_is_no_weight(%x: tensor<2x2xi8, scale 0.5, zero 3>) {
  %y = nn.matmul(%x, %x) : tensor<2x2xi32>
  nn.yield(%y)
}
