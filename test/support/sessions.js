import { fork } from 'node:child_process'
import { once, setMaxListeners } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { createRig, defineLoop, openStore, readEvents, StoreError, subscribe } from 'belay'
import { CAPTURE_KEY } from '#internal'
import { collect } from './async.js'
import { owned } from './children.js'
import { withClockStopped } from './clock.js'
import { scratch } from './files.js'

/** A rig around one turn function. `placement` gives it a workspace, in `dir` or a new folder. */
export function rigOf(store, turn, { placement, dir, start, stop, version, name = 'test', ...rest } = {}) {
  const workspace = placement && { placement, dir: dir ?? scratch() }
  return createRig({ store, loop: defineLoop({ name, turn, start, stop, version }), workspace, ...rest })
}

export const eventsOf = async (store, id, type) =>
  (await collect(readEvents(store, id))).filter((event) => !type || event.type === type)

/** The first event of a type, stored or still to come. */
export async function eventOf(store, id, type, matches = () => true) {
  for await (const event of subscribe(store, id)) if (event.type === type && matches(event)) return event
}

/** Leaves out the store's capture key, which is named like mail and stays for good. */
export const recordsOf = async (store, prefix) =>
  (await collect(store.records.list(prefix))).map(({ name }) => name).filter((name) => name !== CAPTURE_KEY)

/** Gives a session an input and shuts it down in the turn's first sleep, however short that is. Resolves to its id. */
export const leaveAsleep = (session, input) =>
  withClockStopped(async () => {
    await session.submit(input)
    await session.idle()
    await session.shutdown()
    return session.id
  })

const deadPids = new Set()
let pids = 0

/**
 * Another process's handle on a store, simulated. `intercept(call, proceed, args)` stands before each call, named like
 * 'logs.append'. After `freeze`, calls wait until `thaw`, and it resolves once those that were under way have landed.
 * After `crash` they wait for ever, and the process counts as dead.
 */
export async function simulate(store, { intercept = (_, proceed) => proceed(), ...settings } = {}) {
  const self = { ...store.processes.self, pid: --pids }
  const processes = { self, isProvablyDead: ({ pid }) => deadPids.has(pid) }
  let frozen
  let thaw
  const underWay = new Set()
  function track(call) {
    const forget = () => underWay.delete(call)
    underWay.add(call)
    call.then(forget, forget)
    return call
  }
  const wrap = (port, ...calls) => ({
    ...Object.fromEntries(methodsOf(store[port]).map((call) => [call, (...args) => store[port][call](...args)])),
    ...Object.fromEntries(
      calls.map((call) => [
        call,
        async (...args) => {
          await frozen
          if (store.signal.aborted) throw new StoreError('store_closed', 'The simulation is over.')
          const result = await intercept(`${port}.${call}`, () => track(store[port][call](...args)), args)
          await frozen
          return result
        },
      ]),
    ),
  })
  const adapter = {
    ...store,
    logs: wrap('logs', 'append', 'last'),
    records: wrap('records', 'get', 'put', 'remove'),
    blobs: wrap('blobs', 'get', 'put', 'remove'),
    close: async () => {},
  }
  const simulated = await openStore(adapter, { ...settings, processes })
  const freeze = () => (frozen ??= new Promise((resolve) => (thaw = resolve)))
  store.onClose(() => !frozen && simulated.close())
  // A test may simulate many processes on one store, which Node would take for a leak.
  setMaxListeners(0, store.signal)
  // The open turns of one that is still frozen at the end would keep this process alive. They stop without a store.
  store.signal.addEventListener('abort', () => {
    thaw?.()
    void simulated.close()
  })
  return Object.assign(simulated, {
    async freeze() {
      void freeze()
      await Promise.allSettled(underWay)
    },
    thaw() {
      frozen = undefined
      thaw()
    },
    crash() {
      deadPids.add(self.pid)
      void freeze()
    },
  })
}

const methodsOf = (port) =>
  [...Object.keys(port), ...Object.getOwnPropertyNames(Object.getPrototypeOf(port))].filter(
    (name) => typeof port[name] === 'function' && !(name in Object.prototype),
  )

/** Runs a script in a real process, which is given `input` as JSON. `next()` is its next message. */
export function launch(url, input, execArgv = process.execArgv) {
  const child = owned(fork(url, [JSON.stringify(input)], { execArgv }))
  const exited = once(child, 'exit')
  const messages = []
  const waiting = []
  child.on('message', (message) => (waiting.shift() ?? ((early) => messages.push(early)))(message))
  const died = () => exited.then(([code, signal]) => Promise.reject(new Error(`${url} ended with ${signal ?? code}`)))
  return {
    pid: child.pid,
    exited,
    send: (message) => child.send(message),
    signal: (name) => child.kill(name),
    next: async () =>
      messages.length ? messages.shift() : Promise.race([new Promise((got) => waiting.push(got)), died()]),
    /**
     * Stops the process at a moment when it is not inside a write, which in an embedded store would hold up all others.
     */
    async freeze(store) {
      for (;;) {
        child.kill('SIGSTOP')
        const writing = store.records.put('probe', Buffer.alloc(1)).then(() => true)
        if (await Promise.race([writing, sleep(500)])) return
        child.kill('SIGCONT')
        await writing
      }
    },
    async kill() {
      child.kill('SIGKILL')
      await exited
    },
  }
}
