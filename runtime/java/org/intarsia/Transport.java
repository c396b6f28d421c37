package org.intarsia;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.HttpURLConnection;
import java.net.Proxy;
import java.net.URI;
import java.util.List;
import java.util.Map;

/** Sends the HTTP requests of the {@code remote} backend. It is called on the device's own thread, and may block. */
public interface Transport {
  /** Sends a POST, or a GET if there is no body. If it throws, the region falls back to the CPU. */
  Response send(String url, Map<String, String> headers, byte[] body, int timeoutMillis) throws IOException;

  /** An answer. The session reads its body, which may be null, and closes it. */
  final class Response {
    final int status;
    final Map<String, List<String>> headers;
    final InputStream body;

    public Response(int status, Map<String, List<String>> headers, InputStream body) {
      this.status = status;
      this.headers = headers;
      this.body = body;
    }
  }

  /** The default, which uses HttpURLConnection. It takes no proxy and follows no redirect. */
  Transport PLATFORM =
      (url, headers, body, timeoutMillis) -> {
        HttpURLConnection connection = (HttpURLConnection) URI.create(url).toURL().openConnection(Proxy.NO_PROXY);
        connection.setInstanceFollowRedirects(false);
        connection.setConnectTimeout(timeoutMillis);
        connection.setReadTimeout(timeoutMillis);
        headers.forEach(connection::setRequestProperty);
        if (body != null) {
          connection.setDoOutput(true);
          try (OutputStream stream = connection.getOutputStream()) {
            stream.write(body);
          }
        }
        int status = connection.getResponseCode();
        InputStream answer = status < 400 ? connection.getInputStream() : connection.getErrorStream();
        return new Response(status, connection.getHeaderFields(), answer);
      };
}
