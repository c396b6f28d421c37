package org.intarsia;

import static org.intarsia.IntarsiaException.badArgument;

import java.io.File;
import java.io.FileDescriptor;
import java.io.FileInputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** A loaded artifact, with its state and its devices. Threads that share one take turns. Close it to free its memory. */
public final class Session implements AutoCloseable {
  /** The entry points by name. The first is the default. */
  public final Map<String, Entry> entries;

  public final Map<String, String> metadata;
  private long handle;

  private Session(long handle, Options options) {
    this.handle = handle;
    Map<String, Entry> entries = new LinkedHashMap<>();
    Map<String, String> metadata = new LinkedHashMap<>();
    try {
      for (int i = 0; Native.entryName(handle, i) != null; i++) {
        Entry entry = new Entry(handle, i);
        entries.put(entry.name, entry);
      }
      for (int i = 0; Native.metadata(handle, i, true) != null; i++)
        metadata.put(Native.text(Native.metadata(handle, i, true)), Native.text(Native.metadata(handle, i, false)));
      StringBuilder texts = new StringBuilder(ended(options.plan) + ended(options.denylist));
      Map<String, String> settings = new LinkedHashMap<>(options.driverOptions);
      settings.forEach((key, value) -> texts.append(ended(key + "=" + value)));
      byte[] joined = Native.bytes(texts.toString());
      Native.start(
          handle, options.threads, options.fallback, options.deadlineMicros, joined, settings.size(), options.transport);
    } catch (RuntimeException | Error failure) {
      close();
      throw failure;
    }
    this.entries = Collections.unmodifiableMap(entries);
    this.metadata = Collections.unmodifiableMap(metadata);
  }

  public static Session load(File file) {
    return load(file, new Options());
  }

  public static Session load(File file, Options options) {
    if (options.verifier == null) return new Session(Native.openFile(Native.bytes(ended(file.getPath()))), options);
    try (FileInputStream stream = new FileInputStream(file)) {
      return load(stream.getChannel(), 0, file.length(), options);
    } catch (IOException cause) {
      throw unreadable(cause);
    }
  }

  /** Loads part of an open file, such as an asset in an APK, at any offset. The descriptor may then be closed. */
  public static Session load(FileDescriptor descriptor, long offset, long length, Options options) {
    return load(new FileInputStream(descriptor).getChannel(), offset, length, options);
  }

  /**
   * Loads the buffer's remaining bytes. They are copied, unless they are 64 MiB or more of direct memory at a multiple
   * of 64 with no signature to check. Such a buffer must not change while the session is open.
   */
  public static Session load(ByteBuffer artifact, Options options) {
    ByteBuffer bytes = artifact.slice();
    int size = bytes.remaining();
    if (bytes.isDirect()) return new Session(Native.openBytes(bytes, null, 0, size, options.verifier), options);
    if (!bytes.hasArray()) bytes = ByteBuffer.allocate(size).put(bytes);
    return new Session(Native.openBytes(null, bytes.array(), bytes.arrayOffset(), size, options.verifier), options);
  }

  private static Session load(FileChannel file, long offset, long length, Options options) {
    try {
      if (offset < 0 || length < 0 || length > file.size() - offset) throw new IOException("the file is too short");
      if (length > Integer.MAX_VALUE) throw new IOException("a buffer holds under 2 GiB");
      return load(file.map(FileChannel.MapMode.READ_ONLY, offset, length), options);
    } catch (IOException cause) {
      throw unreadable(cause);
    }
  }

  /** Runs the first entry, and returns its outputs in new buffers. */
  public Map<String, Tensor> run(Map<String, Tensor> inputs) {
    return run(entries.keySet().iterator().next(), inputs);
  }

  public Map<String, Tensor> run(String entry, Map<String, Tensor> inputs) {
    return run(entry, inputs, Collections.emptyMap());
  }

  /**
   * Writes each output that {@code into} names to that tensor's memory, and the others to new buffers. The tensors that
   * are returned have the outputs' true shapes. A run that fails leaves the state as it was.
   */
  public synchronized Map<String, Tensor> run(String entry, Map<String, Tensor> inputs, Map<String, Tensor> into) {
    Entry chosen = entries.get(entry);
    if (chosen == null)
      throw badArgument("There is no entry '" + entry + "'. The entries are " + entries.keySet() + ".");
    List<Tensor> tensors = inOrder("input", chosen.inputs, inputs);
    int first = tensors.size();
    int missing = tensors.indexOf(null);
    if (missing >= 0)
      throw badArgument("Input " + chosen.inputs.get(missing) + " is missing. The inputs are " + chosen.inputs + ".");
    tensors.addAll(inOrder("output", chosen.outputs, into));

    long[] rows = new long[tensors.size() * Native.ROW];
    ByteBuffer[] buffers = new ByteBuffer[tensors.size()];
    for (int i = 0; i < first; i++) describe(tensors.get(i), rows, i);
    if (tensors.contains(null)) Native.run(open(), chosen.number, rows, null);
    for (int i = 0; i < buffers.length; i++) {
      Tensor tensor = tensors.get(i);
      if (tensor == null) tensor = Tensor.allocate(chosen.outputs.get(i - first).type, shape(rows, i));
      if (i >= first && tensor.data.isReadOnly())
        throw badArgument("The buffer for " + chosen.outputs.get(i - first) + " is read-only.");
      describe(tensor, rows, i);
      buffers[i] = tensor.data;
    }
    Native.run(open(), chosen.number, rows, buffers);

    Map<String, Tensor> outputs = new LinkedHashMap<>();
    for (Entry.Port port : chosen.outputs) {
      int i = first + outputs.size();
      outputs.put(port.name, Tensor.wrap(buffers[i], port.type, shape(rows, i)));
    }
    return outputs;
  }

  /** Zeroes the model's state. */
  public synchronized void reset() {
    Native.reset(open());
  }

  /** Returns how many positions of a language model's cache are filled, or -1 if the state is not such a cache. */
  public synchronized long position() {
    return Native.position(open());
  }

  /** Forgets every position from this one on, so that the next run continues from there. */
  public synchronized void rewind(long position) {
    Native.rewind(open(), position);
  }

  /** Returns the regions of the last run, in the order that they ended. */
  public synchronized List<Region> lastRun() {
    List<Region> regions = new ArrayList<>();
    byte[][] texts = new byte[3][];
    long[] times = new long[2];
    while (Native.region(open(), regions.size(), texts, times)) regions.add(new Region(texts, times));
    return regions;
  }

  /** Frees the model and closes its devices. Tensors stay valid. */
  @Override
  public synchronized void close() {
    if (handle != 0) Native.close(handle);
    handle = 0;
  }

  private long open() {
    if (handle == 0) throw badArgument("The session is closed. Load the artifact again.");
    return handle;
  }

  /** Returns each port's tensor, or null where it has none. */
  private static List<Tensor> inOrder(String role, List<Entry.Port> ports, Map<String, Tensor> given) {
    Map<String, Tensor> left = new LinkedHashMap<>(given);
    List<Tensor> tensors = new ArrayList<>();
    for (Entry.Port port : ports) {
      Tensor tensor = left.remove(port.name);
      if (tensor != null && tensor.type != port.type)
        throw badArgument("The " + role + " " + port + " is " + port.type + ", but its tensor is " + tensor + ".");
      tensors.add(tensor);
    }
    if (!left.isEmpty())
      throw badArgument("There is no " + role + " " + left.keySet() + ". The " + role + "s are " + ports + ".");
    return tensors;
  }

  private static void describe(Tensor tensor, long[] rows, int index) {
    int row = index * Native.ROW;
    rows[row + Native.TYPE] = tensor.type.ordinal();
    rows[row + Native.RANK] = tensor.shape.length;
    rows[row + Native.CAPACITY] = tensor.data.capacity();
    System.arraycopy(tensor.shape, 0, rows, row + Native.SHAPE, tensor.shape.length);
  }

  private static long[] shape(long[] rows, int index) {
    int start = index * Native.ROW + Native.SHAPE;
    return Arrays.copyOfRange(rows, start, start + (int) rows[index * Native.ROW + Native.RANK]);
  }

  private static String ended(String text) {
    if (text.indexOf('\0') >= 0) throw badArgument("A path or an option has a zero character. Remove it.");
    return text + '\0';
  }

  private static IntarsiaException unreadable(IOException cause) {
    String message = "Cannot read the artifact: " + cause.getMessage() + ". Check its path, or its offset and length.";
    return new IntarsiaException(IntarsiaException.Code.BAD_FILE, message, cause);
  }
}
