# dxgb's settings. Change them like any of Dask's: in a YAML file, with dask.config.set, or with
# variables such as DASK_DXGB__TRACKER__PORT=9091. They are read on the client at the start of a run.
dxgb:
  timeouts:
    workers: 5 minutes    # for the workers that a run needs to join the cluster, or to stop being paused
    start: 1 hour         # for workers that are busy, paused, or leased to another run
    silence: 20s          # a worker that shows no sign of life for this long is given up
    scheduler: 30s        # a scheduler that answers nothing for this long ends the run
    connect: 10s          # for the ranks to connect to the tracker and to each other
    gpu: 5 minutes        # for a rank on a GPU to hear from its peers in one exchange
    replacement: 10s      # for a nanny to replace a lost worker, before the run goes on without it
  restarts: 5             # failed attempts in a row, with no new round finished, before a run gives up
  tracker:
    host: null            # where workers reach the tracker; null tries the scheduler's addresses
    port: 0               # its port on the scheduler's machine; 0 takes a free one
  worker-port: 0          # where each rank listens for its peers: a port, or a range such as "9100:9107"
  predict-device: null    # where predict runs, such as "cuda"; null is the model's own device
  clean-up: true          # remove dead workers' scratch folders before each run
