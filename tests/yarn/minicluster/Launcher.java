import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.URI;
import java.nio.file.Files;
import java.util.HashMap;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.DelegateToFileSystem;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RawLocalFileSystem;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.server.datanode.DataNode;
import org.apache.hadoop.hdfs.server.namenode.NameNode;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.nodemanager.NodeManager;
import org.apache.hadoop.yarn.server.resourcemanager.ResourceManager;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.CapacityScheduler;

/**
 * Hadoop's daemons in one JVM, configured by the site files on the class path.
 *
 * <p>It obeys one command a line, answers each with "done", and stops when its input ends.
 */
public class Launcher {
  private final ResourceManager resourceManager = new ResourceManager();
  private final Map<String, NodeManager> nodes = new HashMap<>();

  public static void main(String[] arguments) {
    try {
      Thread.currentThread().setContextClassLoader(LocalDisk.class.getClassLoader());
      Configuration.addDefaultResource("launcher-site.xml");
      DefaultMetricsSystem.setMiniClusterMode(true);
      new Launcher().serve();
    } catch (Throwable error) {
      error.printStackTrace();
    } finally {
      Runtime.getRuntime().halt(0); // the daemons' threads would keep the JVM alive
    }
  }

  private static void startHdfs() throws Exception {
    NameNode.format(new HdfsConfiguration());
    NameNode.createNameNode(new String[0], new HdfsConfiguration());
    var dataNode = DataNode.createDataNode(new String[0], new HdfsConfiguration());
    while (!dataNode.isDatanodeFullyStarted()) {
      Thread.sleep(100);
    }
    // Anyone may make a home folder.
    FileSystem.mkdirs(
        FileSystem.get(new HdfsConfiguration()), new Path("/user"), new FsPermission("1777"));
  }

  private void serve() throws Exception {
    var input = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = input.readLine()) != null; System.out.println("done")) {
      String[] words = line.split(" ");
      switch (words[0]) {
        case "answer" -> {}
        case "start-hdfs" -> startHdfs();
        case "start-manager" -> startManager();
        case "start-node" -> startNode(words[1]);
        case "stop-node" -> nodes.remove(words[1]).stop();
        case "preempt" -> preempt(ContainerId.fromString(words[1]));
        default -> throw new IllegalArgumentException(line);
      }
    }
    nodes.values().forEach(NodeManager::stop);
  }

  private void startManager() {
    resourceManager.init(new YarnConfiguration());
    resourceManager.start();
  }

  private void startNode(String address) {
    var settings = new YarnConfiguration();
    settings.set("yarn.nodemanager.hostname", address);
    var node = new NodeManager();
    node.init(settings);
    node.start();
    nodes.put(address, node);
  }

  private void preempt(ContainerId id) {
    var scheduler = (CapacityScheduler) resourceManager.getResourceScheduler();
    scheduler.markContainerForKillable(scheduler.getRMContainer(id));
  }

  /** A node's disk. Without its native library, Hadoop would run chmod for each file of an archive. */
  static class LocalDisk extends DelegateToFileSystem {
    LocalDisk(URI uri, Configuration settings) throws Exception {
      super(uri, new RawLocalFileSystem(), settings, "file", false);
    }

    @Override
    public void setPermission(Path path, FsPermission permission) throws IOException {
      var file = java.nio.file.Path.of(path.toUri().getPath());
      Files.setAttribute(file, "unix:mode", (int) permission.toShort());
    }
  }
}
