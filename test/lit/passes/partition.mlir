// RUN: intarsia-opt %s -p 'partition{backends=gpu,cpu partitioner=priority}' | filecheck %s
// RUN: intarsia-opt %s -p 'partition{backends=gpu,cpu system=phone}' | filecheck %s --check-prefix COST
// RUN: intarsia-opt %s -p 'partition{backends=remote,cpu partitioner=priority}' | filecheck %s --check-prefix FIXED

// CHECK-LABEL: @a_declined_op_says_why
// CHECK-NEXT: nn.exp{{.*}}backend = "gpu"{{.*}}region = 0
// CHECK-NEXT: nn.cast{{.*}}backend = "portable"{{.*}}declined = {{..}}"gpu", "type", {{.*}}["cpu", "type"
nn.graph @a_declined_op_says_why(%x: tensor<4xf32>) {
  %a = nn.exp(%x) : tensor<4xf32>
  %y = nn.cast(%a) : tensor<4xf64>
  nn.yield(%y)
}

// CHECK-LABEL: @a_path_through_the_host_splits_a_region
// CHECK-NEXT: nn.exp{{.*}}backend = "gpu"{{.*}}region = 0
// CHECK-NEXT: nn.custom{{.*}}region = 1
// CHECK-NEXT: nn.neg{{.*}}backend = "gpu"{{.*}}region = 0
// CHECK-NEXT: nn.add{{.*}}backend = "gpu"{{.*}}region = 2
nn.graph @a_path_through_the_host_splits_a_region(%x: tensor<4xf32>) {
  %a = nn.exp(%x) : tensor<4xf32>
  %b = nn.custom(%a) {operator = "f", outputs = [tensor<4xf32>], code = "static void f();", function = "f"} : tensor<4xf32>
  %c = nn.neg(%a) : tensor<4xf32>
  %y = nn.add(%b, %c) : tensor<4xf32>
  nn.yield(%y)
}

// FIXED-LABEL: @a_shape_that_varies_stays_on_the_host
// FIXED-NEXT: nn.exp{{.*}}backend = "cpu"{{.*}}"remote", "dynamic shape"
nn.graph @a_shape_that_varies_stays_on_the_host(%x: tensor<(n[1, 8])xf32>) {
  %y = nn.exp(%x) : tensor<(n[1, 8])xf32>
  nn.yield(%y)
}

// COST-LABEL: @a_small_op_is_not_worth_a_launch
// COST-NEXT: nn.exp{{.*}}backend = "cpu"{{.*}}"gpu", "not worth the transfer"
nn.graph @a_small_op_is_not_worth_a_launch(%x: tensor<64xf32>) {
  %y = nn.exp(%x) : tensor<64xf32>
  nn.yield(%y)
}

// COST-LABEL: @a_large_one_is
// COST-NEXT: nn.matmul{{.*}}backend = "gpu"
nn.graph @a_large_one_is(%x: tensor<512x512xf32>) {
  %y = nn.matmul(%x, %x) : tensor<512x512xf32>
  nn.yield(%y)
}

// RUN: intarsia-opt %s -p 'partition{system="%S/two_equal_devices.toml"}' | filecheck %s --check-prefix SPLIT
// RUN: intarsia-opt %s -p 'partition{system="%S/two_equal_devices.toml" split_layers=false}' \
// RUN:   | filecheck %s --check-prefix WHOLE

// SPLIT-LABEL: @a_heavy_layer_is_shared_by_rows
// SPLIT: nn.pool{{.*}}after = [0, 2]{{.*}}tensor<1x33x64x8xf32> attributes {backend = "cpu"
// SPLIT: nn.pool{{.*}}before = [0, 2]{{.*}}tensor<1x31x64x8xf32> attributes {backend = "gpu"
// SPLIT: nn.concat{{.*}}axis = 1
// WHOLE-LABEL: @a_heavy_layer_is_shared_by_rows
// WHOLE-NOT: nn.concat
nn.graph @a_heavy_layer_is_shared_by_rows(%x: tensor<1x64x64x8xf32>) {
  %y = nn.pool(%x) {combine = "max", layout = "nhwc", kernel = [5, 5], before = [2, 2], after = [2, 2]} : tensor<1x64x64x8xf32>
  nn.yield(%y)
}

// SPLIT-LABEL: @a_light_layer_stays_whole
// SPLIT-NOT: nn.concat
nn.graph @a_light_layer_stays_whole(%x: tensor<1x4x4x8xf32>) {
  %y = nn.exp(%x) : tensor<1x4x4x8xf32>
  nn.yield(%y)
}
