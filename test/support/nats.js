import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { connect } from 'nats'
import { PATIENCE, until } from './async.js'
import { scratch } from './files.js'
import { natsServerPath } from './nats-binary.js'
import { freePort } from './ports.js'

export { natsServerPath }

/** Where a server runs: its `address`, and the command, if any, that programs are started `via` to be there. */
export const LOOPBACK = { address: '127.0.0.1', via: [] }

/** Runs a server on a whole configuration, in `dir`. It cannot outlive this process, however that ends. */
export async function runNats(config, { dir = scratch(), env, host = LOOPBACK } = {}) {
  writeFileSync(join(dir, 'nats.conf'), config)
  let child
  let exited
  let log = ''

  async function start() {
    log = ''
    const [program, ...args] = [...host.via, natsServerPath(), '-c', 'nats.conf']
    child = spawn(program, args, {
      cwd: dir,
      env: { ...process.env, ...env },
      stdio: ['ignore', 'ignore', 'pipe'],
    })
    // The watchdog reads a pipe that only this process holds. A line calls it off, and the end of the pipe does not.
    const watchdog = spawn('sh', ['-c', `read line || kill -9 ${child.pid}`], { stdio: ['pipe', 'ignore', 'ignore'] })
    watchdog.stdin.on('error', () => {})
    exited = once(child, 'close').then(() => void watchdog.stdin.end('\n'))
    child.stderr.on('data', (chunk) => (log = (log + chunk).slice(-100_000)))
    await until(() => log.includes('Server is ready') || child.exitCode !== null)
    if (child.exitCode !== null) throw new Error(`nats-server did not start:\n${log}`)
  }

  async function end(signal) {
    child.kill(signal)
    child.kill('SIGCONT')
    await exited
  }

  await start()
  return {
    dir,
    pid: () => child.pid,
    log: () => log,
    start,
    stop: () => end('SIGTERM'),
    kill: () => end('SIGKILL'),
    /** Kills it if it runs, and starts it again on the same ports and data. */
    restart: () => end('SIGKILL').then(start),
    freeze: () => child.kill('SIGSTOP'),
    thaw: () => child.kill('SIGCONT'),
  }
}

/** One server on loopback that syncs every write. `config` and `jetstream` add lines to its configuration. */
export async function startNats({ config = '', jetstream = '', dir, host = LOOPBACK } = {}) {
  const [port, monitor] = [await freePort(), await freePort()]
  const server = await runNats(
    `listen: "${host.address}:${port}"
     http: "${host.address}:${monitor}"
     jetstream { store_dir: "data", sync_interval: "always"\n${jetstream} }
     ${config}`,
    { dir, host },
  )
  return {
    ...server,
    host,
    port,
    url: `nats://${host.address}:${port}`,
    /** One of its monitoring pages, such as `varz`. */
    monitor: async (page) => (await fetch(`http://${host.address}:${monitor}/${page}`)).json(),
  }
}

/** A cluster that is ready to place streams. `url` names all of its `servers`. `config` may be a function of a server's index. */
export async function startCluster(size = 3, { config = '', jetstream, hosts = Array(size).fill(LOOPBACK) } = {}) {
  const ports = await Promise.all(Array.from({ length: size }, freePort))
  const routes = ports.map((port, index) => `"nats://${hosts[index].address}:${port}"`)
  const member = (port, index) => `${typeof config === 'function' ? config(index) : config}
    server_name: "n${index}"
    cluster { name: "test", listen: "${hosts[index].address}:${port}", routes: [${routes.join(', ')}] }`
  const servers = await Promise.all(
    ports.map((port, index) => startNats({ config: member(port, index), jetstream, host: hosts[index] })),
  )

  /** The first truthy result of `look` on the JetStream page of a server that runs. */
  const ask = (look) =>
    until(async () => {
      const pages = servers.map((server) => server.monitor('jsz?accounts=true&streams=true').catch(() => undefined))
      return (await Promise.all(pages)).map((page, index) => page && look(page, index)).find(Boolean)
    })
  const ready = () =>
    ask(({ meta_cluster: meta }) => meta?.replicas?.filter(({ current }) => current).length === size - 1)
  await ready()

  return {
    servers,
    url: servers.map(({ url }) => url).join(','),
    /** Waits until every server is back. */
    ready,
    /** The server that leads a stream, such as `belay-default-j0`. No server may be frozen. */
    leaderOf: (name) =>
      ask(({ account_details: accounts = [] }, index) => {
        const stream = accounts.flatMap((account) => account.stream_detail ?? []).find((each) => each.name === name)
        return stream?.cluster?.leader === `n${index}` && servers[index]
      }),
    kill: () => Promise.all(servers.map((server) => server.kill())),
  }
}

/** For the test's own requests, which the client would give up within seconds. */
export const PATIENTLY = { timeout: PATIENCE }

/** A client of the test's own, with which to do what an operator would. `kill` closes it. */
export async function operatorOf({ port }) {
  const client = await connect({ port, reconnect: false })
  return { client, streams: (await client.jetstreamManager(PATIENTLY)).streams, kill: () => client.close() }
}

/** The lines of a configuration that put clients without a login in an account with these JetStream limits. */
export const accountWith = (limits) =>
  `accounts { A { jetstream: { ${limits} }, users: [{ user: a }] } }\nno_auth_user: a`
