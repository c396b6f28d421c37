import CIntarsia
import Foundation

/// Runs a model, and holds its state. A session belongs to one thread at a time.
public final class Session {
    /// What happened to one region in a run. One with a `cause` fell back from its backend to the CPU.
    public struct Region {
        public let name: String, backend: String
        public let cause: String?
        public let seconds: Double
    }

    public let model: Model
    private let pointer: OpaquePointer

    /// With 0 threads, it takes one for each performance core, up to four.
    public init(_ model: Model, threads: UInt32 = 0, fallback: Bool = true, driverOptions: [String: String] = [:]) throws {
        let texts: [UnsafeMutablePointer<CChar>?] = driverOptions.map { strdup("\($0.key)=\($0.value)") }
        defer { for text in texts { free(text) } }
        var settings: [UnsafePointer<CChar>?] = texts.map { UnsafePointer<CChar>($0) }
        settings.append(nil)
        var session: OpaquePointer?
        try settings.withUnsafeBufferPointer { list in
            var options = inta_session_options()
            options.threads = threads
            options.no_fallback = fallback ? 0 : 1
            options.settings = list.baseAddress
            try check { inta_session_create(model.pointer, &options, &session, $0) }
        }
        self.model = model
        pointer = session!
    }

    deinit {
        // A device that is stuck in a call still reads the model.
        if inta_session_destroy(pointer) > 0 { _ = Unmanaged.passRetained(model) }
    }

    /// Runs an entry, the first by default. A run that fails leaves the state as it was.
    public func run(_ inputs: [String: Tensor], entry name: String? = nil) throws -> [String: Tensor] {
        var number: UInt32 = 0
        if let name = name { try check { inta_model_find_entry(model.pointer, name, &number, $0) } }
        let entry = model.entry(at: number)
        let names = entry.inputs.map { $0.name }
        guard Set(inputs.keys) == Set(names) else {
            throw IntarsiaError(.badArgument, "The inputs are \(inputs.keys.sorted()), but the artifact takes \(names).")
        }
        let given = names.map { inputs[$0]!.descriptor }
        var wanted = [inta_tensor](repeating: inta_tensor(), count: entry.outputs.count)
        try check { inta_infer_entry_outputs(pointer, number, given, &wanted, $0) }
        let outputs = try zip(entry.outputs, wanted).map { try Tensor($0.type, shape: sizes($1.shape, rank: $1.rank)) }
        wanted = outputs.map { $0.descriptor }
        try withExtendedLifetime(inputs) { try check { inta_run_entry(pointer, number, given, &wanted, $0) } }
        for (output, result) in zip(outputs, wanted) { output.shape = sizes(result.shape, rank: result.rank) }
        return Dictionary(uniqueKeysWithValues: zip(entry.outputs.map { $0.name }, outputs))
    }

    /// Zeroes the model's state.
    public func reset() { inta_session_reset(pointer) }

    /// How many positions of a language model's cache are filled, or nil if the state is not such a cache.
    public var position: Int? {
        let filled = inta_session_position(pointer)
        return filled < 0 ? nil : Int(filled)
    }

    /// Forgets every position from this one on, so that the next run continues from there.
    public func rewind(to position: Int) throws {
        try check { inta_session_rewind(pointer, Int64(position), $0) }
    }

    /// The regions of the last run, in the order that they ended.
    public var lastRun: [Region] {
        let record = inta_session_last_run(pointer).pointee
        let spans = UnsafeBufferPointer<inta_span>(start: record.spans, count: Int(record.span_count))
        return spans.map { (span: inta_span) -> Region in
            let cause: String? = span.cause == nil ? nil : String(cString: span.cause)
            return Region(
                name: String(cString: span.region), backend: String(cString: span.backend), cause: cause,
                seconds: Double(span.duration_ns) / 1e9)
        }
    }
}
