import com.sun.net.httpserver.HttpServer;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import javax.net.ssl.KeyManagerFactory;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLSocket;
import javax.net.ssl.TrustManagerFactory;

/** Mutual TLS from a folder's stores. Arguments: the folder, the password file, its port, the port of POST /reload. */
public class Server {
  private static volatile SSLContext context;

  private static void load(Path folder, Path passwordFile) throws IOException {
    char[] password = Files.readString(passwordFile).strip().toCharArray();
    try {
      KeyManagerFactory keys = KeyManagerFactory.getInstance("PKIX");
      keys.init(KeyStore.getInstance(folder.resolve("keystore.p12").toFile(), password), password);
      TrustManagerFactory trust = TrustManagerFactory.getInstance("PKIX");
      trust.init(KeyStore.getInstance(folder.resolve("truststore.p12").toFile(), password));
      SSLContext loaded = SSLContext.getInstance("TLS");
      loaded.init(keys.getKeyManagers(), trust.getTrustManagers(), null);
      context = loaded;
    } catch (GeneralSecurityException error) {
      throw new IOException(error);
    }
    System.out.println("loaded");
  }

  public static void main(String[] args) throws IOException {
    Path folder = Path.of(args[0]);
    Path passwordFile = Path.of(args[1]);
    InetAddress loopback = InetAddress.getByName("127.0.0.1");
    ServerSocket listener = new ServerSocket(Integer.parseInt(args[2]), 16, loopback);
    HttpServer admin = HttpServer.create(new InetSocketAddress(loopback, Integer.parseInt(args[3])), 16);
    admin.createContext("/reload", exchange -> {
      boolean isPost = exchange.getRequestMethod().equals("POST");
      if (isPost) {
        load(folder, passwordFile);
      }
      exchange.sendResponseHeaders(isPost ? 204 : 405, -1);
      exchange.close();
    });
    admin.start();
    load(folder, passwordFile);
    while (true) {
      java.net.Socket plain = listener.accept();
      try (SSLSocket socket = (SSLSocket) context.getSocketFactory().createSocket(plain, null, true)) {
        socket.setNeedClientAuth(true);
        new BufferedReader(new InputStreamReader(socket.getInputStream())).readLine();
        socket.getOutputStream().write(("HTTP/1.1 200 OK\r\n\r\n" + socket.getSession().getPeerPrincipal()).getBytes());
      } catch (IOException error) {
        System.out.println("refused: " + error);
      }
    }
  }
}
