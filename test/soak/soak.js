import { openStore } from 'belay'
import { withRetry } from '../support/async.js'
import { LOOPBACK, startCluster } from '../support/nats.js'
import { check, takeoversIn } from './check.js'
import { Clients, seeded } from './clients.js'
import { faultsOf } from './faults.js'
import { beginHistory, blankHistory, completeHistory } from './history.js'
import { APART } from './network.js'
import { Worker } from './workers.js'

/** Ample for what a session stores in a round, three times over, and quick to fill. */
const MB_PER_SESSION = 8

const inThrees = (make) => Promise.all([1, 2, 3].map(make))

/** Does each fault in turn under load, `rounds` times over, then lets the fleet finish and checks what happened. */
export async function soak({ rounds, seed, lease, sessions, network, only = '', log = () => {} }) {
  const history = blankHistory(sessions)
  const addHost = () => network?.addHost() ?? LOOPBACK
  const account = `jetstream: { max_file: ${MB_PER_SESSION * sessions * rounds}MB }, users: [{ user: soak }]`
  const config = `accounts { SOAK { ${account} } }\nno_auth_user: soak`
  const cluster = await startCluster(3, { config, hosts: await inThrees(addHost) })
  const onWarning = ({ message }) => history.warnings.push(message)
  const open = () => withRetry(() => openStore(cluster.url, { onWarning }))
  const stores = [await open(), await open()]
  const workers = await inThrees(async () => {
    const { address, via } = await addHost()
    return new Worker({ address, via: network ? [...via, ...APART] : via }, { location: cluster.url, lease }, history)
  })
  const endWorkers = (signal) => Promise.all(workers.map((worker) => worker.end(signal)))
  let clients
  const untilServed = () => clients.untilServed()
  const kinds = Object.entries(faultsOf({ cluster, workers, network, lease, random: seeded(seed), untilServed }))
  const faults = []

  try {
    await Promise.all(workers.map((worker) => worker.start()))
    await beginHistory(history, stores[0])
    clients = new Clients({ history, stores, workers, random: seeded(seed + 1) })
    for (let round = 0; round < rounds; round++) {
      for (const [name, inflict] of kinds.filter(([name]) => name.match(only))) {
        await clients.untilServed()
        log(name)
        faults.push({ name, at: Date.now(), victim: await inflict() })
      }
    }
    await clients.untilServed()
    await clients.finish()
    await endWorkers('SIGTERM')
  } catch (error) {
    history.errors.push(error.stack)
  }

  try {
    await endWorkers('SIGKILL')
    await withRetry(() => completeHistory(history, stores[0]))
    await clients?.catchUp()
    return { problems: check(history), figures: figuresOf(history, faults), history }
  } finally {
    await Promise.all(stores.map((store) => store.close()))
    await cluster.kill()
  }
}

function figuresOf(history, faults) {
  const all = (field) => history.sessions.flatMap((session) => session[field])
  const count = (type) => all('events').filter((event) => event.type === type).length
  const takeovers = takeoversIn(history)
  const during = (index) => (item) => item.at >= faults[index].at && item.at < (faults[index + 1]?.at ?? Infinity)
  return {
    inputs: all('inputs').length,
    acknowledged: all('inputs').filter(({ turnId }) => turnId).length,
    turns: count('turn.completed'),
    turnsOfVersion2: all('events').filter(({ type, version }) => type === 'turn.started' && version === 2).length,
    answers: all('answers').length,
    events: all('events').length,
    subscribers: all('subscribers').length,
    stepRuns: history.runs.length,
    stepsRunAgain: history.runs.filter(({ attempt }) => attempt > 1).length,
    claims: count('session.claimed'),
    restarts: history.restarts.length,
    warnings: history.warnings.length,
    faults: faults.map(({ name, victim }, index) => {
      const victims = [
        victim,
        ...faults
          .slice(0, index)
          .filter((fault) => fault.name === 'kill a worker')
          .map((kill) => kill.victim),
      ]
      const taken = takeovers.filter(during(index))
      const waits = all('inputs').flatMap((input) => (during(index)(input) ? (input.waited ?? []) : []))
      return {
        name,
        takeovers: taken.length,
        needless: taken.filter(({ from }) => !victims.includes(from)).length,
        slowestAckMs: Math.max(0, ...waits),
      }
    }),
  }
}
