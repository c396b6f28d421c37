// RUN: intarsia-opt %s | intarsia-opt - | filecheck %s

// CHECK: %y = npu.network(%x) {chip = "u65-512"} : tensor<1x2xi8, scale 0.5, zero 0> body(
// CHECK: } tosa(%b: tensor<3x2xi8>) {
// CHECK-NEXT: %wide = npu.cast(%b) : tensor<3x2xi32>
// CHECK-NEXT: %sum = npu.reduce_sum(%wide) {axis = 0} : tensor<1x2xi32>
// CHECK-NEXT: %narrow = npu.rescale(%sum) {multipliers = [1073741824], shifts = [30]} : tensor<1x2xi8>
// CHECK-NEXT: nn.yield(%narrow)
host.region @total(%x: tensor<3x2xi8, scale 0.5>) with {backend = "npu", driver = "npu"} {
  %y = npu.network(%x) {chip = "u65-512"} : tensor<1x2xi8, scale 0.5> body(%a: tensor<3x2xi8, scale 0.5>) {
    %w = nn.cast(%a) : tensor<3x2xi32>
    %s = nn.reduce(%w) {combine = "sum", axes = [0]} : tensor<1x2xi32>
    %r = nn.rescale(%s) {multipliers = [1073741824], shifts = [30], rounding = "single"} : tensor<1x2xi8, scale 0.5>
    nn.yield(%r)
  } tosa(%b: tensor<3x2xi8>) {
    %wide = npu.cast(%b) : tensor<3x2xi32>
    %sum = npu.reduce_sum(%wide) {axis = 0} : tensor<1x2xi32>
    %narrow = npu.rescale(%sum) {multipliers = [1073741824], shifts = [30]} : tensor<1x2xi8>
    nn.yield(%narrow)
  }
  nn.yield(%y)
}
