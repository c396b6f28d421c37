// RUN: intarsia-opt %s -p fold-batch-norm | filecheck %s

// CHECK-LABEL: @after_a_convolution
// CHECK-DAG: nn.constant [2.0, 4.0, -3.0, -4.0] : tensor<2x1x1x2xf32>
// CHECK-DAG: nn.constant [-1.0, 4.0] : tensor<2xf32>
// CHECK: nn.conv{{.*}} loc("conv")
// CHECK-NEXT: nn.yield
nn.graph @after_a_convolution(%x: tensor<1x2x3x3xf32>) {
  %w = nn.constant [1.0, 2.0, 3.0, 4.0] : tensor<2x1x1x2xf32>
  %mean = nn.constant [1.0, 2.0] : tensor<1x2x1x1xf32>
  %gain = nn.constant [2.0, -1.0] : tensor<1x2x1x1xf32>
  %c = nn.conv(%x, %w) {layout = "nchw"} : tensor<1x2x3x3xf32> loc("conv")
  %a = nn.sub(%c, %mean) : tensor<1x2x3x3xf32>
  %b = nn.mul(%a, %gain) : tensor<1x2x3x3xf32>
  %y = nn.add(%b, %mean) : tensor<1x2x3x3xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @before_a_grouped_convolution
// CHECK-NEXT: nn.constant [1.0, 2.0, 1.0, 2.0, 3.0, 4.0, 3.0, 4.0]
// CHECK-NEXT: nn.conv(%x,
nn.graph @before_a_grouped_convolution(%x: tensor<1x2x2x4xf32>) {
  %w = nn.constant 1.0 : tensor<4x1x1x2xf32>
  %scale = nn.constant [1.0, 2.0, 3.0, 4.0] : tensor<1x1x1x4xf32>
  %s = nn.mul(%x, %scale) : tensor<1x2x2x4xf32>
  %y = nn.conv(%s, %w) {layout = "nhwc", before = [1, 1], groups = 2} : tensor<1x3x3x4xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @bias_of_a_matmul
// CHECK: nn.matmul(%x, %w, %{{.*}})
// CHECK-NEXT: nn.yield
nn.graph @bias_of_a_matmul(%x: tensor<2x2xf32>, %w: tensor<2x2xf32>) {
  %bias = nn.constant [1.0, 2.0] : tensor<1x2xf32>
  %p = nn.matmul(%x, %w) : tensor<2x2xf32>
  %y = nn.add(%p, %bias) : tensor<2x2xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @not_by_row_nor_with_two_users_nor_out_of_range
// CHECK-COUNT-4: nn.mul
nn.graph @not_by_row_nor_with_two_users_nor_out_of_range(%x: tensor<2x2xf32>) {
  %w = nn.constant [1.0, 2.0, 1.0e-20, 4.0] : tensor<2x2xf32>
  %rows = nn.constant [1.0, 2.0] : tensor<2x1xf32>
  %columns = nn.constant [1.0, 2.0] : tensor<1x2xf32>
  %infinite = nn.constant inf : tensor<1x1xf32>
  %tiny = nn.constant 1.0e-20 : tensor<1x1xf32>
  %p = nn.matmul(%x, %w) : tensor<2x2xf32>
  %a = nn.mul(%p, %rows) : tensor<2x2xf32>
  %q = nn.matmul(%x, %w) : tensor<2x2xf32>
  %b = nn.mul(%q, %columns) : tensor<2x2xf32>
  %r = nn.matmul(%x, %w) : tensor<2x2xf32>
  %c = nn.mul(%r, %infinite) : tensor<2x2xf32>
  %s = nn.matmul(%x, %w) : tensor<2x2xf32>
  %d = nn.mul(%s, %tiny) : tensor<2x2xf32>
  nn.yield(%a, %b, %q, %c, %d)
}
