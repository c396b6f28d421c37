// RUN: intarsia-opt %s --split-input-file -p order-for-memory | filecheck %s

// CHECK-LABEL: @each_large_value_is_used_up_first
// CHECK: %a = 
// CHECK: %c = 
// CHECK: %b = 
// CHECK: %d = 
host.region @each_large_value_is_used_up_first(%x: tensor<1xf32>) with {backend = "cpu"} {
  %a = host.kernel(%x) : tensor<1000xf32> body(%a0: tensor<1xf32>) {
    %r = nn.broadcast(%a0) : tensor<1000xf32>
    nn.yield(%r)
  }
  %b = host.kernel(%x) : tensor<1000xf32> body(%a0: tensor<1xf32>) {
    %r = nn.broadcast(%a0) : tensor<1000xf32>
    nn.yield(%r)
  }
  %c = host.kernel(%a) : tensor<1xf32> body(%a0: tensor<1000xf32>) {
    %r = nn.reduce(%a0) {combine = "sum", axes = [0]} : tensor<1xf32>
    nn.yield(%r)
  }
  %d = host.kernel(%b) : tensor<1xf32> body(%a0: tensor<1000xf32>) {
    %r = nn.reduce(%a0) {combine = "sum", axes = [0]} : tensor<1xf32>
    nn.yield(%r)
  }
  %y = host.kernel(%c, %d) : tensor<1xf32> body(%a0: tensor<1xf32>, %a1: tensor<1xf32>) {
    %r = nn.add(%a0, %a1) : tensor<1xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}
host.program @main(%x: tensor<1xf32>) {
  %y = host.call_delegate(%x) {callee = "each_large_value_is_used_up_first"} : tensor<1xf32>
  nn.yield(%y)
}

// -----

// CHECK-LABEL: @an_order_as_good_as_any_stays
// CHECK: %b = 
// CHECK: %a = 
// CHECK: %y = 
host.region @an_order_as_good_as_any_stays(%x: tensor<16xf32>) with {backend = "cpu"} {
  %b = host.kernel(%x) : tensor<16xf32> body(%a0: tensor<16xf32>) {
    %r = nn.neg(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  %a = host.kernel(%x) : tensor<16xf32> body(%a0: tensor<16xf32>) {
    %r = nn.exp(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  %y = host.kernel(%a, %b) : tensor<16xf32> body(%a0: tensor<16xf32>, %a1: tensor<16xf32>) {
    %r = nn.add(%a0, %a1) : tensor<16xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}
host.program @main(%x: tensor<16xf32>) {
  %y = host.call_delegate(%x) {callee = "an_order_as_good_as_any_stays"} : tensor<16xf32>
  nn.yield(%y)
}
