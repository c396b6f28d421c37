// RUN: intarsia-opt %s -p layout | filecheck %s
// RUN: intarsia-opt %s -p 'layout,layout{to=nchw}' | filecheck %s --check-prefix=BACK

// CHECK-LABEL: @transposes_only_at_the_edges
// CHECK-NEXT: nn.transpose(%x) {perm = [0, 2, 3, 1]}
// CHECK-NEXT: nn.conv{{.*}} {layout = "nhwc"} : tensor<1x3x5x2xf32> loc("first")
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.concat{{.*}} {axis = 3}
// CHECK-NEXT: nn.pad{{.*}} {before = [0, 1, 0, 0]
// CHECK-NEXT: nn.pool{{.*}} layout = "nhwc"
// CHECK-NEXT: nn.softmax{{.*}} {axis = 3}
// CHECK-NEXT: nn.transpose{{.*}} {perm = [0, 3, 1, 2]}
// CHECK-NEXT: nn.yield
// BACK-LABEL: @transposes_only_at_the_edges
// BACK-NOT: nn.transpose
// BACK: nn.yield
nn.graph @transposes_only_at_the_edges(%x: tensor<1x2x3x5xf32>, %w: tensor<2x1x1x2xf32>) {
  %c = nn.conv(%x, %w) {layout = "nchw"} : tensor<1x2x3x5xf32> loc("first")
  %r = nn.add(%x, %c) : tensor<1x2x3x5xf32>
  %both = nn.concat(%r, %c) {axis = 1} : tensor<1x4x3x5xf32>
  %p = nn.pad(%both) {before = [0, 0, 1, 0], after = [0, 0, 0, 0]} : tensor<1x4x4x5xf32>
  %m = nn.pool(%p) {combine = "max", layout = "nchw", kernel = [2, 2]} : tensor<1x4x3x4xf32>
  %y = nn.softmax(%m) {axis = 1} : tensor<1x4x3x4xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @excitation_and_a_detection_head
// CHECK-NOT: nn.transpose
// CHECK: nn.yield
nn.graph @excitation_and_a_detection_head(%image: tensor<1x3x5x2xf32>, %w: tensor<2x1x1x2xf32>, %dense: tensor<2x2xf32>) {
  %x = nn.transpose(%image) {perm = [0, 3, 1, 2]} : tensor<1x2x3x5xf32>
  %c = nn.conv(%x, %w) {layout = "nchw"} : tensor<1x2x3x5xf32>
  %mean = nn.reduce(%c) {combine = "mean", axes = [2, 3]} : tensor<1x2x1x1xf32>
  %flat = nn.reshape(%mean) : tensor<1x2xf32>
  %d = nn.matmul(%flat, %dense) : tensor<1x2xf32>
  %gate = nn.reshape(%d) : tensor<1x2x1x1xf32>
  %e = nn.mul(%gate, %c) : tensor<1x2x3x5xf32>
  %t = nn.transpose(%e) {perm = [0, 2, 3, 1]} : tensor<1x3x5x2xf32>
  %y = nn.reshape(%t) : tensor<1x15x2xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @a_channel_shuffle_is_one_movement
// CHECK: nn.transpose{{.*}} : tensor<{{.*}}x3x2xf32>
// CHECK-NOT: nn.transpose
// CHECK: nn.yield
nn.graph @a_channel_shuffle_is_one_movement(%image: tensor<1x4x5x6xf32>, %w: tensor<6x1x1x6xf32>) {
  %x = nn.transpose(%image) {perm = [0, 3, 1, 2]} : tensor<1x6x4x5xf32>
  %a = nn.reshape(%x) : tensor<1x2x3x4x5xf32>
  %b = nn.transpose(%a) {perm = [0, 2, 1, 3, 4]} : tensor<1x3x2x4x5xf32>
  %s = nn.reshape(%b) : tensor<1x6x4x5xf32>
  %c = nn.conv(%s, %w) {layout = "nchw"} : tensor<1x6x4x5xf32>
  %y = nn.transpose(%c) {perm = [0, 2, 3, 1]} : tensor<1x4x5x6xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @a_dense_layer_permutes_its_rows
// CHECK-NOT: nn.transpose
// CHECK: nn.constant [0.0, 3.0, 1.0, 4.0, 2.0, 5.0]
// CHECK-NOT: nn.transpose
// CHECK: nn.yield
nn.graph @a_dense_layer_permutes_its_rows(%image: tensor<1x1x3x2xf32>) {
  %x = nn.transpose(%image) {perm = [0, 3, 1, 2]} : tensor<1x2x1x3xf32>
  %flat = nn.reshape(%x) : tensor<1x6xf32>
  %w = nn.constant [0.0, 1.0, 2.0, 3.0, 4.0, 5.0] : tensor<6x1xf32>
  %y = nn.matmul(%flat, %w) : tensor<1x1xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @a_norm_keeps_its_axis_last
// CHECK-NEXT: nn.transpose
// CHECK-NEXT: nn.layer_norm
nn.graph @a_norm_keeps_its_axis_last(%x: tensor<3x4xf32>) {
  %t = nn.transpose(%x) {perm = [1, 0]} : tensor<4x3xf32>
  %y = nn.layer_norm(%t) {epsilon = 0.5} : tensor<4x3xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @a_branch_sees_the_order_that_it_did
// CHECK: nn.pool
// CHECK-NEXT: %[[SEEN:.*]] = nn.transpose
// CHECK-NEXT: nn.if
// CHECK-NEXT: nn.yield(%[[SEEN]])
nn.graph @a_branch_sees_the_order_that_it_did(%x: tensor<1x2x3x3xf32>, %c: tensor<i1>) {
  %m = nn.pool(%x) {combine = "max", layout = "nchw", kernel = [2, 2], after = [1, 1]} : tensor<1x2x3x3xf32>
  %y = nn.if(%c) : tensor<1x2x3x3xf32> then {
    nn.yield(%m)
  } otherwise {
    nn.yield(%x)
  }
  nn.yield(%y)
}

// An instance norm between two layers becomes reductions, which read the channels where they lie.
// CHECK-LABEL: @an_instance_norm_follows_its_image
// CHECK: nn.pool
// CHECK-NOT: nn.transpose
// CHECK: nn.reduce{{.*}}axes = [1]
// CHECK-NOT: nn.transpose
// CHECK: nn.pool
nn.graph @an_instance_norm_follows_its_image(%x: tensor<1x4x9xf32>) {
  %m = nn.pool(%x) {combine = "max", layout = "nchw", kernel = [2], strides = [1], dilations = [1], before = [0], after = [0]} : tensor<1x4x8xf32>
  %n = nn.layer_norm(%m) {epsilon = 0.5} : tensor<1x4x8xf32>
  %y = nn.pool(%n) {combine = "max", layout = "nchw", kernel = [2], strides = [1], dilations = [1], before = [0], after = [0]} : tensor<1x4x7xf32>
  nn.yield(%y)
}
