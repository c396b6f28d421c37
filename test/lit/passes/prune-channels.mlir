// RUN: intarsia-opt %s -p prune-channels | filecheck %s

// CHECK-LABEL: @through_a_depthwise_layer_and_a_mean
// CHECK: nn.constant [1.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0] : tensor<8x1x1x1xf32>
// CHECK: nn.conv{{.*}} : tensor<1x3x3x8xf32> loc("expand")
// CHECK: nn.conv{{.*}}groups = 8} : tensor<1x3x3x8xf32>
// CHECK: nn.mul{{.*}} : tensor<1x3x3x8xf32>
// CHECK: nn.reshape{{.*}} : tensor<1x8xf32>
// CHECK: nn.matmul{{.*}} : tensor<1x1xf32> loc("classify")
// CHECK-NOT: 9xf32
nn.graph @through_a_depthwise_layer_and_a_mean(%x: tensor<1x3x3x1xf32>) {
  %w = nn.constant [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0] : tensor<9x1x1x1xf32>
  %b = nn.constant [9.0, 8.0, 7.0, 6.0, 5.0, 4.0, 3.0, 2.0, 1.0] : tensor<9xf32>
  %e = nn.conv(%x, %w, %b) {layout = "nhwc"} : tensor<1x3x3x9xf32> loc("expand")
  %d = nn.conv(%e, %w, %b) {layout = "nhwc", groups = 9} : tensor<1x3x3x9xf32>
  %g = nn.mul(%d, %x) : tensor<1x3x3x9xf32>
  %m = nn.reduce(%g) {combine = "mean", axes = [1, 2]} : tensor<1x1x1x9xf32>
  %r = nn.reshape(%m) : tensor<1x9xf32>
  %c = nn.constant [1.0, 0.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0] : tensor<9x1xf32>
  %y = nn.matmul(%r, %c) : tensor<1x1xf32> loc("classify")
  nn.yield(%y)
}

// CHECK-LABEL: @a_weight_that_decayed
// CHECK: nn.matmul{{.*}} : tensor<2x8xf32>
nn.graph @a_weight_that_decayed(%x: tensor<2x1xf32>) {
  %w = nn.constant [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0] : tensor<1x9xf32>
  %h = nn.matmul(%x, %w) : tensor<2x9xf32>
  %c = nn.constant [1.0, 1.0e-33, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0] : tensor<9x1xf32>
  %y = nn.matmul(%h, %c) : tensor<2x1xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @not_a_tiny_weight_on_a_huge_channel
// CHECK-NOT: 8xf32
nn.graph @not_a_tiny_weight_on_a_huge_channel(%x: tensor<2x1xf32>) {
  %w = nn.constant [1.0, 2.0e+33, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0] : tensor<1x9xf32>
  %h = nn.matmul(%x, %w) : tensor<2x9xf32>
  %c = nn.constant [1.0, 1.0e-33, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0] : tensor<9x1xf32>
  %y = nn.matmul(%h, %c) : tensor<2x1xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @not_when_all_weights_are_tiny
// CHECK-NOT: 8xf32
nn.graph @not_when_all_weights_are_tiny(%x: tensor<2x1xf32>) {
  %w = nn.constant 1.0 : tensor<1x9xf32>
  %h = nn.matmul(%x, %w) : tensor<2x9xf32>
  %c = nn.constant 1.0e-33 : tensor<9x1xf32>
  %y = nn.matmul(%h, %c) : tensor<2x1xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @not_when_something_else_reads_the_channel
// CHECK-NOT: 8xf32
nn.graph @not_when_something_else_reads_the_channel(%x: tensor<2x1xf32>) {
  %w = nn.constant [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0] : tensor<1x9xf32>
  %c = nn.constant [1.0, 0.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0] : tensor<9x1xf32>
  %all = nn.constant 1.0 : tensor<9x1xf32>
  %shared = nn.matmul(%x, %w) : tensor<2x9xf32>
  %a = nn.matmul(%shared, %c) : tensor<2x1xf32>
  %b = nn.matmul(%shared, %all) : tensor<2x1xf32>
  %output = nn.matmul(%a, %w) : tensor<2x9xf32>
  %d = nn.matmul(%output, %c) : tensor<2x1xf32>
  %mixed = nn.matmul(%b, %w) : tensor<2x9xf32>
  %normal = nn.softmax(%mixed) {axis = 1} : tensor<2x9xf32>
  %e = nn.matmul(%normal, %c) : tensor<2x1xf32>
  nn.yield(%output, %d, %e)
}

// CHECK-LABEL: @not_less_than_a_vector
// CHECK: nn.matmul{{.*}} : tensor<2x3xf32>
nn.graph @not_less_than_a_vector(%x: tensor<2x1xf32>) {
  %w = nn.constant 1.0 : tensor<1x3xf32>
  %h = nn.matmul(%x, %w) : tensor<2x3xf32>
  %c = nn.constant [1.0, 0.0, 0.0] : tensor<3x1xf32>
  %y = nn.matmul(%h, %c) : tensor<2x1xf32>
  nn.yield(%y)
}
