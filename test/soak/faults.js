import { setTimeout as sleep } from 'node:timers/promises'
import { fill, free } from './ballast.js'

const STREAMS = ['records', 'records', 'records', 'blobs', 'j0', 'j3', 'j6']

/**
 * Each fault does its harm, holds it and heals it. One that harms a worker resolves to the name of that process, whose
 * sessions others may then rightly take. Those that need a `network` are left out without one.
 */
export function faultsOf({ cluster, workers, network, lease, random, untilServed }) {
  const pastTheLease = () => sleep(lease * 1.5)
  const onWorker = (harm) => async () => {
    const worker = random.pick(workers)
    const { name } = worker
    await harm(worker)
    return name
  }
  const onLeader = (harm) => async () => {
    await harm(await cluster.leaderOf(`belay-default-${random.pick(STREAMS)}`))
    await cluster.ready()
  }
  async function cutOff(host, others) {
    const heal = network.cut(host, others)
    await pastTheLease()
    heal()
  }
  async function deploy(version) {
    for (const worker of workers) {
      await worker.end('SIGTERM')
      worker.version = version
      await worker.start()
      await untilServed()
    }
  }
  const peersOf = (server) => cluster.servers.filter((other) => other !== server).map(({ host }) => host)

  return {
    'kill a worker': onWorker(async (worker) => {
      await worker.end('SIGKILL')
      await worker.start()
    }),
    'freeze a worker': onWorker(async (worker) => {
      worker.signal('SIGSTOP')
      await pastTheLease()
      worker.signal('SIGCONT')
    }),
    'kill a leader': onLeader(async (server) => {
      await server.kill()
      await pastTheLease()
      await server.start()
    }),
    'deploy version 2, and roll it back': async () => {
      await deploy(2)
      // So that version 2 has begun a turn in every session.
      await untilServed()
      await deploy(1)
    },
    'fill the store, and free it': async () => {
      await fill(cluster.url)
      await pastTheLease()
      await free(cluster.url)
    },
    ...(network && {
      'cut off a worker': onWorker(({ host }) => cutOff(host)),
      'cut a leader from its peers': onLeader((server) => cutOff(server.host, peersOf(server))),
      'cut off a leader': onLeader(({ host }) => cutOff(host)),
      'freeze a leader': onLeader(async (server) => {
        server.freeze()
        await pastTheLease()
        server.thaw()
      }),
    }),
  }
}
