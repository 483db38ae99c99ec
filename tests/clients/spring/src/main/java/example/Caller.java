package example;

import java.io.IOException;
import java.net.HttpURLConnection;
import java.net.URI;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.cloud.client.discovery.DiscoveryClient;
import org.springframework.cloud.consul.serviceregistry.ConsulRegistration;
import org.springframework.cloud.consul.serviceregistry.ConsulServiceRegistry;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PutMapping;
import org.springframework.web.bind.annotation.RestController;

/** Calls one service ten times a second by each of three routes, and counts the failures. */
@RestController
@ConditionalOnProperty("callee")
public class Caller {
  private static final int TIMEOUT_MILLISECONDS = 2000;

  record Count(int calls, int failed, boolean works) {}

  private final Map<String, Count> counts = new ConcurrentHashMap<>();
  private final Set<CompletableFuture<Void>> underWay = ConcurrentHashMap.newKeySet();
  // A call that hangs must not hold up the next, or an outage would lower the load.
  private final ExecutorService threads = Executors.newCachedThreadPool();
  private final Runnable registration;

  Caller(
      @Value("${callee}") String callee,
      DiscoveryClient discovery,
      ConsulServiceRegistry registry,
      ConsulRegistration own) {
    registration = () -> registry.register(own);
    Map<String, Callable<URI>> routes =
        Map.of(
            "envoy", () -> URI.create("http://127.0.0.1:9000"),
            "dns", () -> URI.create("http://" + callee + ".service.consul:8080"),
            "spring", () -> discovery.getInstances(callee).iterator().next().getUri());
    Executors.newSingleThreadScheduledExecutor()
        .scheduleAtFixedRate(() -> routes.forEach(this::begin), 0, 100, TimeUnit.MILLISECONDS);
  }

  private void begin(String route, Callable<URI> lookup) {
    var call = CompletableFuture.runAsync(() -> count(route, works(route, lookup)), threads);
    underWay.add(call);
    call.thenRun(() -> underWay.remove(call));
  }

  private static boolean works(String route, Callable<URI> lookup) {
    var began = Instant.now();
    try {
      get(lookup.call().resolve("/hello"));
      return true;
    } catch (Exception cause) {
      System.out.println("A call by " + route + " at " + began + " has failed: " + cause);
      return false;
    }
  }

  private static void get(URI address) throws IOException {
    var connection = (HttpURLConnection) address.toURL().openConnection();
    // An open connection would carry calls whatever discovery says.
    connection.setRequestProperty("Connection", "close");
    connection.setConnectTimeout(TIMEOUT_MILLISECONDS);
    connection.setReadTimeout(TIMEOUT_MILLISECONDS);
    try (var body = connection.getInputStream()) {
      body.readAllBytes();
    }
  }

  private void count(String route, boolean works) {
    counts.merge(
        route,
        new Count(1, works ? 0 : 1, works),
        (sum, one) -> new Count(sum.calls + 1, sum.failed + one.failed, works));
  }

  @GetMapping("/hello")
  String hello() {
    return "hello";
  }

  /** Waits for the calls that have begun, so that a slow failure counts where it belongs. */
  @GetMapping("/calls")
  Map<String, Count> calls() {
    List.copyOf(underWay).forEach(CompletableFuture::join);
    return new TreeMap<>(counts);
  }

  /** Registers again, as after a restart. */
  @PutMapping("/registration")
  void register() {
    registration.run();
  }
}
