import { setTimeout as sleep } from 'node:timers/promises'
import { connect, loadState, subscribe, subscribeAll } from 'belay'
import { until } from '../support/async.js'
import { recordsOf } from '../support/sessions.js'
import { isFull } from './ballast.js'

const INPUTS_PER_SESSION = 5000
const UNFINISHED_PER_SESSION = 3

/** The one error that a caller may get. */
const unlessFull = (error) => (isFull(error) ? undefined : Promise.reject(error))

/** Users of a fleet. They note in the history what they sent, what was acknowledged and what they saw. */
export class Clients {
  #sending = new AbortController()
  #listening = new AbortController()
  #work = new Set()

  /** `stores` are the clients' own connections. `workers`, if given, take some of the inputs. */
  constructor({ history, stores, workers = [], random }) {
    Object.assign(this, { history, stores, workers, random })
    const all = new Map(history.sessions.map(({ id }) => [id, []]))
    for (const session of history.sessions) {
      session.subscribers.push(all.get(session.id))
      this.#run(this.#send(session), this.#work)
      for (const store of stores) this.#run(this.#listen(session, store))
    }
    this.#run(this.#listenToAll(all))
  }

  /** Waits until every session has completed another turn, which shows that all of the fleet is at work. */
  async untilServed() {
    const since = Date.now()
    const isServed = ({ subscribers: [seen] }) => seen.findLast(({ type }) => type === 'turn.completed')?.at > since
    await until(() => this.history.sessions.every(isServed))
  }

  /** Sends no more, and waits until all that was sent is done. */
  async finish() {
    const [store] = this.stores
    this.#sending.abort()
    await until(async () => this.#work.size === 0 && (await recordsOf(store, 'mail/')).length === 0)
    for (const { id } of this.history.sessions) {
      await until(() => loadState(store, id).then(({ turn, queue }) => !turn && queue.length === 0))
    }
  }

  /** Gives subscribers time to reach the end of a completed history. The checker names any that did not. */
  async catchUp() {
    const hasAll = ({ subscribers, events }) => subscribers.every(({ length }) => length >= events.length)
    await until(() => this.history.sessions.every(hasAll)).catch(() => {})
    this.#sending.abort()
    this.#listening.abort()
  }

  #run(work, among) {
    const running = work
      .catch((error) => this.history.errors.push(`A client failed: ${error.stack}`))
      .finally(() => among?.delete(running))
    among?.add(running)
    return running
  }

  async #send({ id, inputs }) {
    const { random } = this
    const unfinished = new Set()
    while (!this.#sending.signal.aborted && inputs.length < INPUTS_PER_SESSION) {
      const record = { token: `${id}-${inputs.length}` }
      const input = { token: record.token, waits: random.pick([null, null, null, null, 'timer', 'answer']) }
      const key = random.pick([undefined, record.token])
      inputs.push(record)
      const worker = random.pick([undefined, undefined, ...this.workers.filter(({ isUp }) => isUp)])
      if (worker) record.turnId = (await worker.submit(id, input, key)).turnId
      // An input with no key and no acknowledgement must not be sent again. One with a key may be, at any time.
      if (key || !worker) await this.#mail(id, input, key, record, unfinished).catch(unlessFull)
      if (unfinished.size >= UNFINISHED_PER_SESSION) await Promise.race(unfinished)
      // The long pauses let sessions fall asleep.
      await sleep(random.pick([50, 100, 200, 400, 1200]))
    }
    await Promise.all(unfinished)
  }

  async #mail(id, input, key, record, unfinished) {
    const at = Date.now()
    const { turnId, result } = await connect(this.random.pick(this.stores), id).submit(input, { key })
    record.turnId = turnId
    Object.assign(record, { at, waited: Date.now() - at })
    this.#run(
      result.then((output) => (record.output = output), unlessFull),
      unfinished,
    )
  }

  async #listen({ id, subscribers, answers }, store) {
    const seen = []
    const value = `from subscriber ${subscribers.push(seen)}`
    // Each subscriber answers each question, so that answers race.
    const answer = (askId) =>
      connect(store, id)
        .answer(askId, value)
        .then(
          () => answers.push({ askId, value }),
          (error) => (isFull(error) ? answer(askId) : error.kind === 'ask_not_open' || Promise.reject(error)),
        )
    for await (const event of subscribe(store, id, { signal: this.#listening.signal })) {
      seen.push(event)
      if (event.type === 'ask.opened') this.#run(answer(event.askId), this.#work)
    }
  }

  async #listenToAll(seen) {
    for await (const { cursor: _, ...event } of subscribeAll(this.stores[0], { signal: this.#listening.signal })) {
      seen.get(event.sessionId)?.push(event)
    }
  }
}

/** A seeded source of choices. */
export function seeded(seed) {
  let state = seed
  const next = () => (state = (Math.imul(state, 1664525) + 1013904223) >>> 0) / 2 ** 32
  return { pick: (items) => items[Math.floor(next() * items.length)] }
}
