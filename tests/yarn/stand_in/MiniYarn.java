import java.io.File;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.net.InetSocketAddress;
import java.util.Arrays;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.ipc.Server;
import org.apache.hadoop.security.token.SecretManager;
import org.apache.hadoop.security.token.TokenIdentifier;
import org.apache.hadoop.yarn.api.*;
import org.apache.hadoop.yarn.api.records.NodeId;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.ipc.YarnRPC;

/**
 * Stands in for a ResourceManager and one NodeManager, on Hadoop's own RPC, tokens, file localiser,
 * memory monitor and log format. It prints its two ports, and runs until its input is closed.
 */
public class MiniYarn {
  static final String HOST = "127.0.0.1";

  public static void main(String[] args) throws Exception {
    Configuration conf = new YarnConfiguration();
    Node node = new Node(conf, new File(args[0]));
    Manager manager = new Manager(node);
    node.id = NodeId.newInstance(HOST, serve(ContainerManagementProtocol.class, manager, conf, node.secrets));
    int schedulerPort = serve(ApplicationMasterProtocol.class, manager, conf, manager.secrets);
    int clientPort = serve(ApplicationClientProtocol.class, manager, conf, null);
    System.out.println(clientPort + " " + schedulerPort);
    System.in.readAllBytes();
    manager.killEverything();
    System.exit(0);
  }

  /** Answers each call with the manager's method of that name, so it need not implement them all. */
  static int serve(Class<?> protocol, Manager manager, Configuration conf,
      SecretManager<? extends TokenIdentifier> secrets) {
    Object handler = Proxy.newProxyInstance(protocol.getClassLoader(), new Class<?>[] {protocol},
        (proxy, call, args) -> {
          var method = Arrays.stream(Manager.class.getDeclaredMethods())
              .filter(candidate -> candidate.getName().equals(call.getName()))
              .findAny()
              .orElseThrow(() -> new YarnException("The stand-in has no " + call.getName()));
          try {
            synchronized (manager) {
              return method.invoke(manager, args);
            }
          } catch (InvocationTargetException wrapped) {
            throw wrapped.getCause();
          }
        });
    Server server = YarnRPC.create(conf)
        .getServer(protocol, handler, new InetSocketAddress(HOST, 0), conf, secrets, 2);
    server.start();
    return server.getPort();
  }
}
