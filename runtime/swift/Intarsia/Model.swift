import CIntarsia
import CryptoKit
import Foundation

/// A validated artifact. Any number of sessions, on any threads, may share one.
public final class Model {
    /// Describes an input or an output. A quantized value stands for `scale * (value - zeroPoint)`.
    public struct Port {
        public let name: String
        public let type: ElementType
        /// The least and the largest shape.
        public let minShape: [Int], shape: [Int]
        public let scale: Double, zeroPoint: Int
    }

    public struct Entry {
        public let name: String
        public let inputs: [Port], outputs: [Port]
    }

    let pointer: OpaquePointer
    private let copy: UnsafeMutableRawBufferPointer?

    /// Loads a file. With the PEM text of an Ed25519 key, it refuses an artifact that the key did not sign.
    public init(contentsOf url: URL, publicKey: String? = nil) throws {
        let opened: Opened
        if let publicKey = publicKey {
            guard let data = try? Data(contentsOf: url, options: .mappedIfSafe) else {
                throw IntarsiaError(.badFile, "Cannot open \(url.path). Check the path.")
            }
            opened = try openCopy(of: data, publicKey: publicKey)
        } else {
            var model: OpaquePointer?
            try check { inta_model_open(url.path, nil, &model, $0) }
            opened = (model!, nil)
        }
        pointer = opened.model
        copy = opened.copy
    }

    public init(data: Data, publicKey: String? = nil) throws {
        let opened = try openCopy(of: data, publicKey: publicKey)
        pointer = opened.model
        copy = opened.copy
    }

    deinit {
        inta_model_close(pointer)
        copy?.deallocate()
    }

    /// The entry points. The first is the default.
    public var entries: [Entry] {
        (0..<inta_model_entry_count(pointer)).map { entry(at: $0) }
    }

    public var metadata: [String: String] {
        var found: [String: String] = [:]
        var index: UInt32 = 0
        while let key = inta_model_metadata_key(pointer, index) {
            found[String(cString: key)] = String(cString: inta_model_metadata(pointer, key))
            index += 1
        }
        return found
    }

    func entry(at number: UInt32) -> Entry {
        let name = String(cString: inta_model_entry_name(pointer, number))
        return Entry(name: name, inputs: ports(number, INTA_INPUT), outputs: ports(number, INTA_OUTPUT))
    }

    private func ports(_ entry: UInt32, _ role: inta_role) -> [Port] {
        (0..<inta_model_entry_tensor_count(pointer, entry, role)).map { (index: UInt32) -> Port in
            var info = inta_tensor_info()
            inta_model_entry_tensor(pointer, entry, role, index, &info)
            return Port(
                name: String(cString: info.name), type: ElementType(rawValue: info.type.rawValue)!,
                minShape: sizes(info.least, rank: info.rank), shape: sizes(info.most, rank: info.rank),
                scale: info.scale, zeroPoint: Int(info.zero_point))
        }
    }
}

private typealias Opened = (model: OpaquePointer, copy: UnsafeMutableRawBufferPointer?)

/// The signature is checked on the aligned copy that then runs, so the source cannot change in between.
private func openCopy(of data: Data, publicKey: String?) throws -> Opened {
    let copy = UnsafeMutableRawBufferPointer.allocate(byteCount: data.count, alignment: 64)
    data.withUnsafeBytes { (source: UnsafeRawBufferPointer) in copy.copyMemory(from: source) }
    var model: OpaquePointer?
    do {
        if let publicKey = publicKey {
            var key = try parsedKey(publicKey)
            try withUnsafeMutablePointer(to: &key) { user in
                try check { inta_verify(copy.baseAddress, copy.count, isSigned, user, $0) }
            }
        }
        try check { inta_model_from_memory(copy.baseAddress, copy.count, nil, &model, $0) }
    } catch {
        copy.deallocate()
        throw error
    }
    return (model!, copy)
}

private func isSigned(
    _ user: UnsafeMutableRawPointer?, _ message: UnsafeRawPointer?, _ size: Int, _ signature: UnsafePointer<UInt8>?
) -> Int32 {
    let key = user!.assumingMemoryBound(to: Curve25519.Signing.PublicKey.self).pointee
    let signatureBytes = UnsafeRawBufferPointer(start: UnsafeRawPointer(signature), count: Int(INTA_SIGNATURE_BYTES))
    return key.isValidSignature(signatureBytes, for: UnsafeRawBufferPointer(start: message, count: size)) ? 1 : 0
}

/// CryptoKit reads no PEM for this curve. Such a key is always these twelve bytes of DER, and then its own 32.
private func parsedKey(_ pem: String) throws -> Curve25519.Signing.PublicKey {
    let header: [UInt8] = [0x30, 0x2a, 0x30, 0x05, 0x06, 0x03, 0x2b, 0x65, 0x70, 0x03, 0x21, 0x00]
    let parts = pem.components(separatedBy: "-----")
    guard parts.count > 2, let der = Data(base64Encoded: parts[2], options: .ignoreUnknownCharacters),
        der.starts(with: header),
        let key = try? Curve25519.Signing.PublicKey(rawRepresentation: der.dropFirst(header.count))
    else {
        throw IntarsiaError(.badArgument, "The public key is not an Ed25519 public key. Give the text of its PEM file.")
    }
    return key
}
