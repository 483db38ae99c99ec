package example;

import java.util.List;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.cloud.client.ServiceInstance;
import org.springframework.cloud.client.discovery.DiscoveryClient;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.RestController;

/** Registers itself with Consul, and shows what its discovery client finds there. */
@SpringBootApplication
@RestController
public class Application {
  private final DiscoveryClient discovery;

  Application(DiscoveryClient discovery) {
    this.discovery = discovery;
  }

  /** Takes every setting from the command line. */
  public static void main(String[] args) {
    SpringApplication.run(Application.class, args);
  }

  @GetMapping("/hosts/{service}")
  List<String> hosts(@PathVariable String service) {
    return discovery.getInstances(service).stream().map(ServiceInstance::getHost).sorted().toList();
  }
}
