// RUN: intarsia-opt %s -p sink-reshapes | filecheck %s

// CHECK-LABEL: @bias_and_residual
// CHECK: nn.matmul
// CHECK-NEXT: nn.reshape(%bias) : tensor<1x4xf32>
// CHECK-NEXT: nn.add{{.*}} : tensor<6x4xf32>
// CHECK-NEXT: nn.reshape(%skip) : tensor<6x4xf32>
// CHECK-NEXT: nn.sub{{.*}} : tensor<6x4xf32>
// CHECK-NEXT: nn.reshape{{.*}} : tensor<2x3x4xf32>
nn.graph @bias_and_residual(%x: tensor<6x4xf32>, %w: tensor<4x4xf32>, %bias: tensor<1x1x4xf32>, %skip: tensor<2x3x4xf32>) {
  %p = nn.matmul(%x, %w) : tensor<6x4xf32>
  %r = nn.reshape(%p) : tensor<2x3x4xf32>
  %a = nn.add(%r, %bias) : tensor<2x3x4xf32>
  %y = nn.sub(%skip, %a) : tensor<2x3x4xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @an_operand_that_varies_along_part_of_an_axis
// CHECK: nn.add(%r, %bias) : tensor<2x3x4xf32>
nn.graph @an_operand_that_varies_along_part_of_an_axis(%x: tensor<6x4xf32>, %w: tensor<4x4xf32>, %bias: tensor<1x3x4xf32>) {
  %p = nn.matmul(%x, %w) : tensor<6x4xf32>
  %r = nn.reshape(%p) : tensor<2x3x4xf32>
  %y = nn.add(%r, %bias) : tensor<2x3x4xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @a_rescale_keeps_its_channels
// CHECK: nn.rescale{{.*}} axis = 1} : tensor<3x2xi8
nn.graph @a_rescale_keeps_its_channels(%x: tensor<3x2xi8, scale 1.0, zero 0>, %w: tensor<2x2xi8, scale 1.0, zero 0>) {
  %p = nn.matmul(%x, %w) : tensor<3x2xi32>
  %r = nn.reshape(%p) : tensor<1x3x2xi32>
  %y = nn.rescale(%r) {multipliers = [1, 3], shifts = [8, 9], rounding = "single", axis = 2} : tensor<1x3x2xi8, scale 1.0, zero 0>
  nn.yield(%y)
}

// CHECK-LABEL: @a_widening_stays_with_its_layer
// CHECK-NEXT: %[[R:.*]] = nn.reshape(%x) : tensor<3x2xi16
// CHECK-NEXT: %[[W:.*]] = nn.rescale(%[[R]])
// CHECK-NEXT: nn.matmul(%[[W]], %w)
nn.graph @a_widening_stays_with_its_layer(%x: tensor<6xi16, scale 1.0, zero 0>, %w: tensor<2x2xi32>) {
  %wide = nn.rescale(%x) {multipliers = [2], shifts = [1], rounding = "single"} : tensor<6xi32>
  %r = nn.reshape(%wide) : tensor<3x2xi32>
  %y = nn.matmul(%r, %w) : tensor<3x2xi32>
  nn.yield(%y)
}
