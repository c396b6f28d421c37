// RUN: intarsia-opt %s -p 'partition{backends=gpu,cpu partitioner=priority}' | filecheck %s
// RUN: intarsia-opt %s -p 'partition{backends=gpu,cpu system=phone}' | filecheck %s --check-prefix COST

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
// CHECK-NEXT: nn.gather{{.*}}region = 1
// CHECK-NEXT: nn.neg{{.*}}backend = "gpu"{{.*}}region = 0
// CHECK-NEXT: nn.add{{.*}}backend = "gpu"{{.*}}region = 2
nn.graph @a_path_through_the_host_splits_a_region(%x: tensor<4xf32>, %i: tensor<4xi32>) {
  %a = nn.exp(%x) : tensor<4xf32>
  %b = nn.gather(%a, %i) {axis = 0} : tensor<4xf32>
  %c = nn.neg(%a) : tensor<4xf32>
  %y = nn.add(%b, %c) : tensor<4xf32>
  nn.yield(%y)
}

// CHECK-LABEL: @a_shape_that_varies_stays_on_the_host
// CHECK-NEXT: nn.exp{{.*}}backend = "cpu"{{.*}}"gpu", "dynamic shape"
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
