import java.io.*;
import java.util.*;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.protocolrecords.*;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.exceptions.*;
import org.apache.hadoop.yarn.security.*;
import org.apache.hadoop.yarn.util.Records;

/** The calls that clients and application masters make. Each runs under this object's lock. */
class Manager {
  static final Resource LARGEST = Resource.newInstance(8192, 4);
  /** How many containers an application may hold in each queue, its master included. */
  static final Map<String, Integer> QUEUES = Map.of("default", 64, "small", 2, "full", 0);

  final Secrets<AMRMTokenIdentifier> secrets = new Secrets<>(AMRMTokenIdentifier::new);
  private final Map<ApplicationId, App> apps = new HashMap<>();
  private final Map<App, Map<Priority, Resource>> unmet = new HashMap<>();
  private final long epoch = System.currentTimeMillis();
  private final Node node;
  private int lastId;

  Manager(Node node) {
    this.node = node;
  }

  // From clients

  GetNewApplicationResponse getNewApplication(GetNewApplicationRequest request) {
    return GetNewApplicationResponse.newInstance(ApplicationId.newInstance(epoch, ++lastId), null, LARGEST);
  }

  SubmitApplicationResponse submitApplication(SubmitApplicationRequest request) throws Exception {
    var submission = request.getApplicationSubmissionContext();
    Resource size = rounded(submission.getResource());
    App app = new App(submission, UserGroupInformation.getCurrentUser().getShortUserName());
    apps.put(app.id, app);
    if (!QUEUES.containsKey(submission.getQueue())) {
      finish(app, YarnApplicationState.FAILED, FinalApplicationStatus.FAILED,
          "Application " + app.id + " submitted to unknown queue: " + submission.getQueue());
    } else if (hasRoom(app)) {
      start(app, grant(app, size, Priority.newInstance(0)), submission.getAMContainerSpec());
    } else {
      app.diagnostics = "Queue's AM resource limit exceeded.";
    }
    return Records.newRecord(SubmitApplicationResponse.class);
  }

  GetApplicationReportResponse getApplicationReport(GetApplicationReportRequest request) throws Exception {
    return GetApplicationReportResponse.newInstance(find(request.getApplicationId()).report());
  }

  GetApplicationsResponse getApplications(GetApplicationsRequest request) {
    var states = request.getApplicationStates();
    return GetApplicationsResponse.newInstance(apps.values().stream()
        .filter(app -> states.isEmpty() || states.contains(app.state))
        .map(App::report)
        .toList());
  }

  KillApplicationResponse forceKillApplication(KillApplicationRequest request) throws Exception {
    finish(find(request.getApplicationId()), YarnApplicationState.KILLED, FinalApplicationStatus.KILLED,
        "Application killed by user.");
    return KillApplicationResponse.newInstance(true);
  }

  // From application masters

  RegisterApplicationMasterResponse registerApplicationMaster(RegisterApplicationMasterRequest request)
      throws Exception {
    App app = caller();
    app.host = request.getHost();
    app.port = request.getRpcPort();
    app.trackingUrl = request.getTrackingUrl();
    if (!app.ended()) {
      app.state = YarnApplicationState.RUNNING;
    }
    return RegisterApplicationMasterResponse.newInstance(
        null, LARGEST, Map.of(), null, List.of(), app.submission.getQueue(), List.of());
  }

  AllocateResponse allocate(AllocateRequest request) throws Exception {
    App app = caller();
    for (ContainerId id : request.getReleaseList()) {
      kill(app, app.live.get(id), ContainerExitStatus.ABORTED, "Container released by application");
    }
    // skein asks for each container at a priority of its own, and withdraws by asking for none.
    var wanted = unmet.computeIfAbsent(app, key -> new HashMap<>());
    for (ResourceRequest ask : request.getAskList()) {
      if (ResourceRequest.ANY.equals(ask.getResourceName())) {
        wanted.remove(ask.getPriority());
        if (ask.getNumContainers() > 0) {
          wanted.put(ask.getPriority(), rounded(ask.getCapability()));
        }
      }
    }
    List<Container> granted = new ArrayList<>();
    for (Priority priority : List.copyOf(wanted.keySet())) {
      if (hasRoom(app)) {
        granted.add(grant(app, wanted.remove(priority), priority).container);
      }
    }
    var nodeToken = NMToken.newInstance(node.id,
        node.secrets.sign(new NMTokenIdentifier(app.attempt, node.id, app.user, 1), node.id.toString()));
    var response = AllocateResponse.newInstance(request.getResponseId() + 1, List.copyOf(app.unreported),
        granted, List.of(), LARGEST, null, 1, null, granted.isEmpty() ? List.of() : List.of(nodeToken));
    app.unreported.clear();
    return response;
  }

  FinishApplicationMasterResponse finishApplicationMaster(FinishApplicationMasterRequest request)
      throws Exception {
    App app = caller();
    if (!app.ended()) {
      app.status = request.getFinalApplicationStatus();
      app.diagnostics = request.getDiagnostics();
    }
    return FinishApplicationMasterResponse.newInstance(true);
  }

  StartContainersResponse startContainers(StartContainersRequest requests) throws Exception {
    List<ContainerId> started = new ArrayList<>();
    for (StartContainerRequest request : requests.getStartContainerRequests()) {
      var buffer = request.getContainerToken().getIdentifier();
      byte[] bytes = new byte[buffer.remaining()];
      buffer.get(bytes);
      var token = new ContainerTokenIdentifier();
      token.readFields(new DataInputStream(new ByteArrayInputStream(bytes)));
      ContainerId id = token.getContainerID();
      App app = find(id.getApplicationAttemptId().getApplicationId());
      start(app, app.live.get(id), request.getContainerLaunchContext());
      started.add(id);
    }
    return StartContainersResponse.newInstance(Map.of(), started, Map.of());
  }

  // Book-keeping

  synchronized void killEverything() throws Exception {
    for (App app : apps.values()) {
      for (App.Slot slot : app.live.values()) {
        if (slot.process != null) {
          Node.signalGroup(slot.process, "KILL");
        }
      }
    }
  }

  private App find(ApplicationId id) throws YarnException {
    if (!apps.containsKey(id)) {
      throw new ApplicationNotFoundException("Application with id '" + id + "' doesn't exist in RM.");
    }
    return apps.get(id);
  }

  private App caller() throws Exception {
    for (var token : UserGroupInformation.getCurrentUser().getTokenIdentifiers()) {
      if (token instanceof AMRMTokenIdentifier master) {
        return find(master.getApplicationAttemptId().getApplicationId());
      }
    }
    throw new YarnException("The caller has no master's token");
  }

  private static Resource rounded(Resource size) throws YarnException {
    if (size.getMemorySize() > LARGEST.getMemorySize() || size.getVirtualCores() > LARGEST.getVirtualCores()) {
      throw new InvalidResourceRequestException(
          "Invalid resource request! Requested resource=" + size + ", maximum allowed allocation=" + LARGEST);
    }
    return Resource.newInstance((size.getMemorySize() + 255) / 256 * 256, size.getVirtualCores());
  }

  private boolean hasRoom(App app) {
    return !app.ended() && app.live.size() < QUEUES.get(app.submission.getQueue());
  }

  private App.Slot grant(App app, Resource size, Priority priority) {
    ContainerId id = ContainerId.newContainerId(app.attempt, app.everGranted.size() + 1);
    String address = node.id.toString();
    Token token = node.secrets.sign(
        new ContainerTokenIdentifier(id, address, app.user, size, Long.MAX_VALUE, 1, epoch, priority, epoch),
        address);
    App.Slot slot = new App.Slot();
    slot.container = Container.newInstance(id, node.id, MiniYarn.HOST + ":0", size, priority, token);
    app.live.put(id, slot);
    app.everGranted.add(id);
    return slot;
  }

  private void start(App app, App.Slot slot, ContainerLaunchContext launch) {
    slot.started = true;
    node.threads.submit(() -> {
      int exitStatus = ContainerExitStatus.INVALID;
      try {
        exitStatus = node.run(app, slot, launch, secrets);
      } catch (Throwable error) {
        error.printStackTrace();
        while (error.getCause() != null) {
          error = error.getCause();
        }
        slot.diagnostics = error.toString();
      }
      exited(app, slot, exitStatus);
    });
  }

  private void kill(App app, App.Slot slot, int exitStatus, String why) {
    if (slot != null) {
      slot.kill(exitStatus, why);
      if (!slot.started) {
        exited(app, slot, exitStatus);
      }
    }
  }

  private synchronized void exited(App app, App.Slot slot, int ownStatus) {
    int exitStatus = slot.killedWith == null ? ownStatus : slot.killedWith;
    ContainerId id = slot.container.getId();
    app.live.remove(id);
    app.unreported.add(ContainerStatus.newInstance(id, ContainerState.COMPLETE, slot.diagnostics, exitStatus));
    if (slot.isMaster() && app.status != FinalApplicationStatus.UNDEFINED) {
      finish(app, YarnApplicationState.FINISHED, app.status, app.diagnostics);
    } else if (slot.isMaster()) {
      finish(app, YarnApplicationState.FAILED, FinalApplicationStatus.FAILED,
          "AM Container exited with exitCode: " + exitStatus + " " + slot.diagnostics);
    }
    if (app.ended() && app.live.isEmpty()) {
      node.collectLogs(app);
    }
  }

  private void finish(App app, YarnApplicationState state, FinalApplicationStatus status, String diagnostics) {
    if (app.ended()) {
      return;
    }
    app.finishTime = System.currentTimeMillis();
    app.state = state;
    app.status = status;
    app.diagnostics = diagnostics;
    for (App.Slot slot : List.copyOf(app.live.values())) {
      kill(app, slot, ContainerExitStatus.KILLED_AFTER_APP_COMPLETION, "Application finished");
    }
  }
}
