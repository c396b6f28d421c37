package org.intarsia;

import java.io.File;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** Declares the functions of jni.c, which documents them, and those that it calls back. */
final class Native {
  static final int MAX_RANK = 16;
  static final int TYPE = 0, RANK = 1, CAPACITY = 2, SHAPE = 3, ROW = SHAPE + MAX_RANK;
  private static final String LIBRARY = "intarsia_jni";
  private static final int CHUNK_BYTES = 1 << 16;

  private Native() {}

  // A desktop's jar holds the library, and an Android application has it installed.
  static {
    String name = System.mapLibraryName(LIBRARY);
    try (InputStream held = Native.class.getResourceAsStream(name)) {
      if (held == null) System.loadLibrary(LIBRARY);
      else loadCopy(held, name);
    } catch (IOException cause) {
      throw new UnsatisfiedLinkError("Cannot unpack " + name + ": " + cause + ". Set java.io.tmpdir.");
    }
  }

  private static void loadCopy(InputStream library, String name) throws IOException {
    File file = File.createTempFile("intarsia", name);
    try {
      try (OutputStream copy = new FileOutputStream(file)) {
        byte[] chunk = new byte[CHUNK_BYTES];
        for (int count; (count = library.read(chunk)) >= 0; ) copy.write(chunk, 0, count);
      }
      System.load(file.getAbsolutePath());
    } finally {
      if (!file.delete()) file.deleteOnExit();
    }
  }

  static native long openFile(byte[] path);

  static native long openBytes(ByteBuffer buffer, byte[] array, int offset, int size, Verifier verifier);

  static native void start(
      long handle, int threads, boolean fallback, long deadlineMicros, byte[] texts, int count, Transport transport);

  static native void close(long handle);

  static native byte[] entryName(long handle, int entry);

  static native byte[] metadata(long handle, int index, boolean isKey);

  static native byte[] tensor(long handle, int entry, boolean isOutput, int index, long[] numbers, double[] scale);

  static native void run(long handle, int entry, long[] rows, ByteBuffer[] buffers);

  static native void reset(long handle);

  static native long position(long handle);

  static native void rewind(long handle, long position);

  static native boolean region(long handle, int index, byte[][] texts, long[] times);

  private static native void takeHeader(long request, byte[] line);

  private static native boolean takeBody(long request, byte[] bytes, int size);

  private static void fail(int status, byte[] message) {
    throw new IntarsiaException(IntarsiaException.Code.values()[status - 1], text(message), null);
  }

  private static int send(Transport transport, long request, byte[] url, byte[][] lines, byte[] body, int timeoutMillis)
      throws IOException {
    Map<String, String> headers = new LinkedHashMap<>();
    for (byte[] line : lines) {
      String[] parts = text(line).split(": ", 2);
      headers.put(parts[0], parts[1]);
    }
    Transport.Response response = transport.send(text(url), headers, body.length > 0 ? body : null, timeoutMillis);
    try (InputStream answer = response.body) {
      for (Map.Entry<String, List<String>> header : response.headers.entrySet())
        for (String value : header.getValue()) takeHeader(request, bytes(header.getKey() + ": " + value));
      byte[] chunk = new byte[CHUNK_BYTES];
      for (int count; answer != null && (count = answer.read(chunk)) >= 0; )
        if (count > chunk.length || !takeBody(request, chunk, count)) break;
    }
    return response.status;
  }

  static String text(byte[] bytes) {
    return bytes == null ? null : new String(bytes, StandardCharsets.UTF_8);
  }

  static byte[] bytes(String text) {
    return text.getBytes(StandardCharsets.UTF_8);
  }
}
