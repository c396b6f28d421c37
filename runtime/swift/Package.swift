// swift-tools-version:5.7
import PackageDescription

let package = Package(
    name: "Intarsia",
    platforms: [.macOS(.v11), .iOS(.v14)],
    products: [.library(name: "Intarsia", targets: ["Intarsia", "CIntarsia"])],
    targets: [
        .target(
            name: "CIntarsia",
            path: "src",
            exclude: ["runtime/runner"],
            publicHeadersPath: "runtime/include",
            cSettings: [$defines]
        ),
        .target(name: "Intarsia", dependencies: ["CIntarsia"], path: "swift"),
    ],
    cLanguageStandard: .gnu11
)
