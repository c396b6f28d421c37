import java.io.*;
import java.nio.*;
import java.nio.file.*;
import java.util.*;
import java.util.concurrent.TimeUnit;
import org.intarsia.*;

/** Uses the binding as an application would. It prints what it sees as lines of NAME, a tab and a value. */
public class Checks {
  static final PrintStream OUT = new PrintStream(new FileOutputStream(FileDescriptor.out), true, java.nio.charset.StandardCharsets.UTF_8);

  interface Act {
    void run() throws Exception;
  }

  static void print(String name, Object value) {
    OUT.println(name + "\t" + String.valueOf(value).replace("\n", "\\n"));
  }

  static void refuses(String name, Act act) throws Exception {
    try {
      act.run();
      print(name, "accepted");
    } catch (IntarsiaException failure) {
      print(name, failure.code + ": " + failure.getMessage());
    }
  }

  /** Reads ENTRY.in0 and so on. Each holds a shape's rank and sizes as longs, and then the data. */
  static Map<String, Tensor> inputs(Session session, String entry) throws IOException {
    Map<String, Tensor> inputs = new HashMap<>();
    for (Entry.Port port : session.entries.get(entry).inputs) {
      byte[] bytes = Files.readAllBytes(Path.of(entry + ".in" + inputs.size()));
      ByteBuffer data = ByteBuffer.allocateDirect(bytes.length).order(ByteOrder.LITTLE_ENDIAN).put(bytes).flip();
      long[] shape = new long[(int) data.getLong()];
      Arrays.setAll(shape, axis -> data.getLong());
      inputs.put(port.name, Tensor.wrap(data, port.type, shape));
    }
    return inputs;
  }

  static void print(String name, Map<String, Tensor> outputs) {
    List<String> tensors = new ArrayList<>();
    for (Tensor tensor : outputs.values()) {
      byte[] bytes = new byte[tensor.buffer().remaining()];
      tensor.buffer().get(bytes);
      tensors.add("[\"" + tensor.type + "\"," + Arrays.toString(tensor.shape()) + ",\"" + HexFormat.of().formatHex(bytes) + "\"]");
    }
    print(name, (Object) tensors);
  }

  static Options key(String name) throws IOException {
    return new Options().publicKey(Files.readString(Path.of(name + ".pem")));
  }

  static void entriesAndState(Session session) throws Exception {
    print("metadata", (Object) session.metadata);
    for (String entry : session.entries.keySet()) print(entry, session.run(entry, inputs(session, entry)));
    long filled = session.position();
    session.rewind(4);
    LongBuffer ids = inputs(session, "decode").get("ids").buffer().asLongBuffer();
    print("rewound", session.run("decode", Map.of("ids", Tensor.of(new long[] {ids.get(4), ids.get(5)}, 1, 2))));
    session.reset();
    print("positions", List.of(filled, session.position()));

    Tensor room = Tensor.allocate(Tensor.Type.FLOAT32, session.entries.get("floats").outputs.get(0).shape());
    Map<String, Tensor> outputs = session.run("floats", inputs(session, "floats"), Map.of("scores", room));
    print("into", outputs);
    print("shared", room.floats()[0] == outputs.get("scores").floats()[0]);
  }

  static void mistakes(Session session) throws Exception {
    Tensor image = inputs(session, "floats").get("image"), picks = Tensor.of(new long[] {0, 1}, 2);
    Map<String, Tensor> good = Map.of("image", image, "picks", picks);
    refuses("missing", () -> session.run(Map.of("image", image)));
    refuses("unknown", () -> session.run(Map.of("image", image, "picks", picks, "more", picks)));
    refuses("type", () -> session.run(Map.of("image", image, "picks", Tensor.of(new int[2], 2))));
    refuses("shape", () -> session.run(Map.of("image", Tensor.allocate(image.type, 5, 3, 9, 9), "picks", picks)));
    refuses("index", () -> session.run(Map.of("image", image, "picks", Tensor.of(new long[] {0, 9}, 2))));
    refuses("entry", () -> session.run("train", good));
    refuses("room", () -> session.run("floats", good, Map.of("scores", Tensor.allocate(image.type, 2))));
    refuses("heap", () -> Tensor.wrap(ByteBuffer.allocate(8), image.type, 2));
    refuses("negative", () -> Tensor.allocate(image.type, -2, -2));
    refuses("rewind", () -> session.rewind(3));
    refuses("absent", () -> Session.load(new File("absent.inta")));
    refuses("empty", () -> Session.load(ByteBuffer.allocate(0), new Options()));
    refuses("plan", () -> Session.load(new File("plain.inta"), new Options().plan("none")));
    refuses("altered", () -> Session.load(new File("altered.inta"), key("key.public")));
    refuses("unsigned", () -> Session.load(new File("plain.inta"), key("key.public")));
    refuses("other key", () -> Session.load(new File("signed.inta"), key("other.public")));
    refuses("private key", () -> key("key"));
    refuses("verifier", () -> Session.load(new File("signed.inta"), new Options().verifier((message, signature) -> false)));
    session.close();
    refuses("closed", () -> session.run(good));
  }

  static void asset(long offset, long length) throws Exception {
    Session session;
    try (FileInputStream apk = new FileInputStream("app.apk")) {
      session = Session.load(apk.getFD(), offset, length, new Options());
      refuses("past the end", () -> Session.load(apk.getFD(), offset, 2 * length, new Options()));
    }
    print("asset", session.run("int8", inputs(session, "int8")));
    session.close();
  }

  static void remote(String name, String url, Transport transport) throws Exception {
    Options options = new Options().driverOption("remote.url", url).deadline(1, TimeUnit.MINUTES).transport(transport);
    try (Session session = Session.load(ByteBuffer.wrap(Files.readAllBytes(Path.of("split.inta"))).asReadOnlyBuffer(), options)) {
      print(name, session.run(Map.of("x", Tensor.of(new float[] {1, 2, 3}, 3))));
      for (Region region : session.lastRun()) if (region.backend.equals("remote")) print(name + " cause", region.cause);
    }
  }

  public static void main(String[] arguments) throws Exception {
    try (Session session = Session.load(new File("signed.inta"), key("key.public").threads(2))) {
      entriesAndState(session);
      mistakes(session);
    }
    asset(Long.parseLong(arguments[0]), Long.parseLong(arguments[1]));
    remote("served", arguments[2], Transport.PLATFORM);
    remote("offline", arguments[2], (url, headers, body, timeout) -> {
      if (body != null) throw new IOException("flight mode");
      return new Transport.Response(200, Map.of(), null);
    });
  }
}
