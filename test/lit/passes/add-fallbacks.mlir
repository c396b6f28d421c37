// RUN: intarsia-opt %s -p add-fallbacks,add-fallbacks | filecheck %s

// A second run adds nothing.
// CHECK: host.region @on_a_device{{.*}}fallback = "on_a_device_fallback"
// CHECK: host.region @on_a_device_fallback{{.*}}backend = "cpu"
// CHECK-NEXT: nn.neg
// CHECK-NOT: fallback
host.region @on_a_device(%x: tensor<16xf32>) with {backend = "gpu", driver = "gpu"} {
  %y = nn.neg(%x) : tensor<16xf32>
  nn.yield(%y)
}

// CHECK: host.region @on_the_host
// CHECK-NOT: fallback
host.region @on_the_host(%x: tensor<16xf32>) with {backend = "portable"} {
  %y = nn.neg(%x) : tensor<16xf32>
  nn.yield(%y)
}
