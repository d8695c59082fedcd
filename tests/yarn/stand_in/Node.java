import java.io.*;
import java.nio.file.Files;
import java.util.*;
import java.util.concurrent.*;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileContext;
import org.apache.hadoop.fs.FileUtil;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.security.Credentials;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.security.token.Token;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.logaggregation.AggregatedLogFormat.*;
import org.apache.hadoop.yarn.logaggregation.filecontroller.LogAggregationFileControllerFactory;
import org.apache.hadoop.yarn.security.AMRMTokenIdentifier;
import org.apache.hadoop.yarn.security.NMTokenIdentifier;
import org.apache.hadoop.yarn.util.FSDownload;
import org.apache.hadoop.yarn.util.ProcfsBasedProcessTree;

/** Runs containers as a NodeManager does. A file named "preempt" in a container's folder pre-empts it. */
class Node {
  final Secrets<NMTokenIdentifier> secrets = new Secrets<>(NMTokenIdentifier::new);
  final ExecutorService threads = Executors.newCachedThreadPool();
  NodeId id;
  private final Configuration conf;
  private final File root;

  Node(Configuration conf, File root) {
    this.conf = conf;
    this.root = root;
  }

  /** Returns the container's exit status. */
  int run(App app, App.Slot slot, ContainerLaunchContext launch, Secrets<AMRMTokenIdentifier> masterSecrets)
      throws Exception {
    String name = slot.container.getId().toString();
    File folder = new File(folderOf(app), name);
    File logs = new File(root, "logs/" + app.id + "/" + name);
    folder.mkdirs();
    logs.mkdirs();
    for (var entry : launch.getLocalResources().entrySet()) {
      Files.createSymbolicLink(new File(folder, entry.getKey()).toPath(), localise(app, entry.getValue()));
    }

    Map<String, String> env = new LinkedHashMap<>();
    for (String key : List.of("JAVA_HOME", "JAVA_TOOL_OPTIONS", "HADOOP_CONF_DIR", "HADOOP_COMMON_HOME")) {
      env.put(key, System.getenv(key));
    }
    env.putAll(Map.of("CONTAINER_ID", name, "USER", app.user, "HOME", root + "/home", "PATH", "/usr/bin:/bin"));
    env.putAll(Map.of("NM_HOST", id.getHost(), "NM_PORT", "" + id.getPort(), "NM_HTTP_PORT", "0"));
    env.putAll(Map.of("LOCAL_DIRS", folderOf(app).getPath(), "LOG_DIRS", logs.getPath()));
    if (slot.isMaster()) {
      File tokens = new File(folder, "container_tokens");
      var credentials = new Credentials();
      credentials.addToken(new Text("amrm"), new Token<>(new AMRMTokenIdentifier(app.attempt, 1), masterSecrets));
      try (var out = new DataOutputStream(new FileOutputStream(tokens))) {
        credentials.writeTokenStorageToStream(out);
      }
      env.put("HADOOP_TOKEN_FILE_LOCATION", tokens.getPath());
      env.put("APPLICATION_WEB_PROXY_BASE", "/proxy/" + app.id);
    }
    env.putAll(launch.getEnvironment());
    Files.writeString(new File(folder, "launch_container.sh").toPath(), script(env, launch, logs));

    ProcessBuilder builder = new ProcessBuilder("setsid", "bash", "launch_container.sh")
        .directory(folder)
        .redirectErrorStream(true)
        .redirectOutput(new File(logs, "prelaunch.out"));
    builder.environment().clear();
    slot.process = builder.start();
    watch(slot, folder);
    signalGroup(slot.process, "TERM");
    slot.process.waitFor(250, TimeUnit.MILLISECONDS);
    signalGroup(slot.process, "KILL");
    return slot.process.waitFor();
  }

  /** Aggregates the logs of an application that has ended, then deletes its files. */
  void collectLogs(App app) {
    threads.submit(() -> {
      Path folder = new LogAggregationFileControllerFactory(conf)
          .getFileControllerForWrite().getRemoteAppLogDir(app.id, app.user);
      Path partial = new Path(folder, "node.tmp");
      folder.getFileSystem(conf).mkdirs(folder);
      try (LogWriter writer = new LogWriter()) {
        writer.initialize(conf, partial, UserGroupInformation.getCurrentUser());
        writer.writeApplicationOwner(app.user);
        for (ContainerId container : app.everGranted) {
          writer.append(new LogKey(container), new LogValue(List.of(root + "/logs"), container, app.user));
        }
      }
      folder.getFileSystem(conf).rename(partial, new Path(folder, "node"));
      return FileUtil.fullyDelete(folderOf(app));
    });
  }

  static void signalGroup(Process leader, String signal) throws Exception {
    new ProcessBuilder("bash", "-c", "kill -" + signal + " -- -" + leader.pid()).start().waitFor();
  }

  private File folderOf(App app) {
    return new File(root, "local/" + app.id);
  }

  /** Downloads and unpacks a file once for each application. */
  private java.nio.file.Path localise(App app, LocalResource resource) throws Exception {
    File cache = new File(folderOf(app), "filecache");
    cache.mkdirs();
    var download = new FSDownload(FileContext.getFileContext(new LocalDisk(conf), conf),
        UserGroupInformation.getCurrentUser(), conf, new Path("file:" + cache + "/" + UUID.randomUUID()), resource);
    String key = resource.getResource().toPath() + " " + resource.getType();
    Path local = app.localised.computeIfAbsent(key, unused -> threads.submit(download)).get();
    return new File(local.toUri().getPath()).toPath();
  }

  /** As in Hadoop's own launch script, values are put in double quotes and not escaped. */
  private static String script(Map<String, String> env, ContainerLaunchContext launch, File logs) {
    StringBuilder script = new StringBuilder();
    env.forEach((key, value) -> script.append("export " + key + "=\"" + value + "\"\n"));
    script.append("exec /bin/bash -c \"" + String.join(" ", launch.getCommands()) + "\"\n");
    return script.toString()
        .replace("<LOG_DIR>", logs.getPath()).replace("<CPS>", ":").replace("{{", "$").replace("}}", "");
  }

  /** Returns when the container has exited or is to be killed. */
  private static void watch(App.Slot slot, File folder) throws InterruptedException {
    var processes = new ProcfsBasedProcessTree("" + slot.process.pid());
    long limit = slot.container.getResource().getMemorySize();
    while (slot.killedWith == null && !slot.process.waitFor(500, TimeUnit.MILLISECONDS)) {
      processes.updateProcessTree();
      long used = processes.getRssMemorySize(1) >> 20;
      if (used > limit) {
        slot.kill(ContainerExitStatus.KILLED_EXCEEDED_PMEM, "Container is running beyond the 'PHYSICAL' memory "
            + "limit. Current usage: " + used + " MB of " + limit + " MB physical memory used. Killing container.");
      } else if (new File(folder, "preempt").exists()) {
        slot.kill(ContainerExitStatus.PREEMPTED, "Container preempted by scheduler");
      }
    }
  }
}
