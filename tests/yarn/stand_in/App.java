import java.util.*;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Future;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.util.Records;

/** One application and its containers. */
class App {
  static class Slot {
    Container container;
    boolean started;
    volatile Process process;
    volatile Integer killedWith;
    volatile String diagnostics = "";

    boolean isMaster() {
      return container.getId().getContainerId() == 1;
    }

    synchronized void kill(int exitStatus, String why) {
      if (killedWith == null) {
        diagnostics = why;
        killedWith = exitStatus;
      }
    }
  }

  final ApplicationSubmissionContext submission;
  final ApplicationId id;
  final ApplicationAttemptId attempt;
  final String user;
  final long startTime = System.currentTimeMillis();
  final Map<ContainerId, Slot> live = new HashMap<>();
  final List<ContainerId> everGranted = new ArrayList<>();
  final List<ContainerStatus> unreported = new ArrayList<>();
  final Map<String, Future<Path>> localised = new ConcurrentHashMap<>();
  YarnApplicationState state = YarnApplicationState.ACCEPTED;
  FinalApplicationStatus status = FinalApplicationStatus.UNDEFINED;
  String host = "N/A";
  String trackingUrl = "";
  String diagnostics = "";
  int port = -1;
  long finishTime;

  App(ApplicationSubmissionContext submission, String user) {
    this.submission = submission;
    this.user = user;
    id = submission.getApplicationId();
    attempt = ApplicationAttemptId.newInstance(id, 1);
  }

  boolean ended() {
    return finishTime != 0;
  }

  ApplicationReport report() {
    Resource used = Resource.newInstance(
        live.values().stream().mapToLong(slot -> slot.container.getResource().getMemorySize()).sum(),
        live.values().stream().mapToInt(slot -> slot.container.getResource().getVirtualCores()).sum());
    var usage = Records.newRecord(ApplicationResourceUsageReport.class);
    usage.setUsedResources(used);
    usage.setNeededResources(used);
    usage.setReservedResources(Resource.newInstance(0, 0));
    usage.setNumUsedContainers(live.size());

    var report = Records.newRecord(ApplicationReport.class);
    report.setApplicationId(id);
    report.setCurrentApplicationAttemptId(attempt);
    report.setUser(user);
    report.setQueue(submission.getQueue());
    report.setName(submission.getApplicationName());
    report.setApplicationType(submission.getApplicationType());
    report.setApplicationTags(submission.getApplicationTags());
    report.setHost(host);
    report.setRpcPort(port);
    report.setTrackingUrl(trackingUrl);
    report.setYarnApplicationState(state);
    report.setFinalApplicationStatus(status);
    report.setDiagnostics(diagnostics);
    report.setStartTime(startTime);
    report.setFinishTime(finishTime);
    report.setApplicationResourceUsageReport(usage);
    return report;
  }
}
