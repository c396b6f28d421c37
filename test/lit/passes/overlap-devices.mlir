// RUN: intarsia-opt %s --split-input-file -p overlap-devices | filecheck %s

// CHECK-LABEL: @the_host_works_while_two_devices_do
// CHECK-NEXT: host.upload(%x)
// CHECK-NEXT: host.submit({{.*}}"on_gpu"
// CHECK-NEXT: host.download
// CHECK-NEXT: host.upload(%x)
// CHECK-NEXT: host.submit({{.*}}"on_dsp"
// CHECK-NEXT: host.download
// CHECK-NEXT: host.call_delegate
// CHECK-NEXT: host.wait
// CHECK-NEXT: host.wait
host.program @the_host_works_while_two_devices_do(%x: tensor<16xf32>) {
  %a = host.call_delegate(%x) {callee = "on_cpu"} : tensor<16xf32>
  %b = host.call_delegate(%x) {callee = "on_gpu"} : tensor<16xf32>
  %c = host.call_delegate(%x) {callee = "on_dsp"} : tensor<16xf32>
  nn.yield(%a, %b, %c)
}
host.region @on_cpu(%x: tensor<16xf32>) with {backend = "cpu"} {
  %y = host.kernel(%x) : tensor<16xf32> body(%a0: tensor<16xf32>) {
    %r = nn.neg(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}
host.region @on_gpu(%x: tensor<16xf32>) with {backend = "gpu", driver = "gpu"} {
  %y = host.kernel(%x) : tensor<16xf32> body(%a0: tensor<16xf32>) {
    %r = nn.neg(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}
host.region @on_dsp(%x: tensor<16xf32>) with {backend = "dsp", driver = "dsp"} {
  %y = host.kernel(%x) : tensor<16xf32> body(%a0: tensor<16xf32>) {
    %r = nn.neg(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}

// -----

// CHECK-LABEL: @what_a_device_needs_comes_first
// CHECK-NEXT: "before"
// CHECK: host.download
// CHECK-NEXT: "beside"
// CHECK-NEXT: host.wait
host.program @what_a_device_needs_comes_first(%x: tensor<16xf32>) {
  %a = host.call_delegate(%x) {callee = "beside"} : tensor<16xf32>
  %b = host.call_delegate(%x) {callee = "before"} : tensor<16xf32>
  %c = host.call_delegate(%b) {callee = "on_gpu"} : tensor<16xf32>
  nn.yield(%a, %c)
}
host.region @beside(%x: tensor<16xf32>) with {backend = "cpu"} {
  %y = host.kernel(%x) : tensor<16xf32> body(%a0: tensor<16xf32>) {
    %r = nn.neg(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}
host.region @before(%x: tensor<16xf32>) with {backend = "cpu"} {
  %y = host.kernel(%x) : tensor<16xf32> body(%a0: tensor<16xf32>) {
    %r = nn.neg(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}
host.region @on_gpu(%x: tensor<16xf32>) with {backend = "gpu", driver = "gpu"} {
  %y = host.kernel(%x) : tensor<16xf32> body(%a0: tensor<16xf32>) {
    %r = nn.neg(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}

// -----

// CHECK-LABEL: @one_region_at_a_time
// CHECK: host.submit
// CHECK: host.wait
// CHECK: host.submit
host.program @one_region_at_a_time(%x: tensor<16xf32>) {
  %a = host.call_delegate(%x) {callee = "first"} : tensor<16xf32>
  %b = host.call_delegate(%x) {callee = "second"} : tensor<16xf32>
  nn.yield(%a, %b)
}
host.region @first(%x: tensor<16xf32>) with {backend = "gpu", driver = "gpu"} {
  %y = host.kernel(%x) : tensor<16xf32> body(%a0: tensor<16xf32>) {
    %r = nn.neg(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}
host.region @second(%x: tensor<16xf32>) with {backend = "gpu", driver = "gpu"} {
  %y = host.kernel(%x) : tensor<16xf32> body(%a0: tensor<16xf32>) {
    %r = nn.neg(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}

// -----

// CHECK-LABEL: @native_calls_stay
// CHECK-NEXT: host.call_delegate(%x)
// CHECK-NEXT: nn.yield
host.program @native_calls_stay(%x: tensor<16xf32>) {
  %a = host.call_delegate(%x) {callee = "only"} : tensor<16xf32>
  nn.yield(%a)
}
host.region @only(%x: tensor<16xf32>) with {backend = "cpu"} {
  %y = host.kernel(%x) : tensor<16xf32> body(%a0: tensor<16xf32>) {
    %r = nn.neg(%a0) : tensor<16xf32>
    nn.yield(%r)
  }
  nn.yield(%y)
}
