import { connect } from 'node:net'
import { isDeepStrictEqual } from 'node:util'
import { Cancellation, countdownOf, deferred, handled, ignore, Lock } from '../../async/waiting.js'
import { StepError } from '../../errors.js'
import { checkOptions, is, type Rules, rule } from '../../options.js'
import { findUncovered } from '../../placement/earlier-paths.js'
import { endWithThisProcess, sendSignal } from '../../process/index.js'
import { checkName } from '../checks.js'
import type { Service, ServiceOptions } from '../loop.js'
import { checkCommand, copyOf, PROCESS_OPTIONS, type ProcessHost, runProcess } from '../turn/exec.js'
import { maskerFor } from '../turn/secrets.js'
import type { SessionResources } from './resources.js'

const READY_TIMEOUT = 60_000
const READY_CHECK_MS = 25
/** Characters of its latest output that are kept, to look for readiness in and to explain a failure with. */
const TAIL = 64 * 1024
const SHOWN = 2000

const { cwd, env, stdin } = PROCESS_OPTIONS
const SERVICE_OPTIONS: Rules<ServiceOptions> = {
  cwd,
  env,
  stdin,
  ready: is.either(
    rule<RegExp>('a RegExp, a function', (ready) => ready instanceof RegExp || typeof ready === 'function'),
    is.object<{ port: number }>({ port: is.required(is.whole(1)) }),
  ),
  readyTimeout: is.duration,
  attach: is.boolean,
  mentions: is.string,
  signal: is.signal,
}

export function checkService(name: string, command: string, args: readonly string[], options: ServiceOptions): void {
  checkName('A service', name)
  checkCommand(command, args)
  checkOptions('service', options, SERVICE_OPTIONS)
}

function isListening(port: number): Promise<boolean> {
  const socket = connect({ host: 'localhost', port })
  const answer = new Promise<boolean>((resolve) => {
    socket.on('connect', () => resolve(true)).on('error', () => resolve(false))
  })
  return answer.finally(() => socket.destroy())
}

/** A check that throws has failed, as `fetch` does while a server starts. */
async function isReady({ ready }: ServiceOptions, output: string): Promise<boolean> {
  if (ready === undefined) return true
  if (ready instanceof RegExp) return output.search(ready) >= 0
  if (typeof ready !== 'function') return isListening(ready.port)
  return Promise.resolve()
    .then(ready)
    .then(Boolean, () => false)
}

type Running = { readonly request: unknown; readonly ready: Promise<Service>; readonly stop: () => Promise<void> }

/** The processes of one session that outlive its steps and turns, under one owner. */
export class Services {
  private readonly running = new Map<string, Running>()
  private readonly starts = new Lock()
  private isClosed = false

  constructor(private readonly session: SessionResources) {}

  /** Resolves once the service is ready. One that runs already is kept, unless it was started differently. */
  async start(name: string, command: string, args: readonly string[] = [], options: ServiceOptions = {}) {
    checkService(name, command, args, options)
    const request = [command, args, options.cwd, options.env]
    const { ready } = await this.starts.hold(async () => {
      const earlier = this.running.get(name)
      if (earlier && isDeepStrictEqual(earlier.request, request)) return earlier
      await earlier?.stop()
      if (this.isClosed) throw new StepError('cancelled', `Service "${name}" was not started: its session has stopped.`)
      const started = { request, ...this.run(name, command, args, options) }
      this.running.set(name, started)
      return started
    })
    return ready
  }

  stopAll(): Promise<unknown> {
    return this.starts.hold(() => Promise.all(Array.from(this.running.values(), ({ stop }) => stop())))
  }

  close(): Promise<unknown> {
    this.isClosed = true
    return this.stopAll()
  }

  private run(name: string, command: string, args: readonly string[], options: ServiceOptions) {
    const { journal, files, rig } = this.session
    const [copy, masker] = [copyOf(this.session), maskerFor(rig)]
    const cancellation = new Cancellation()
    const begun = deferred<readonly string[]>()
    let output = ''
    let started: { pid: number; unwatch(): void } | undefined

    const host: ProcessHost = {
      copy,
      masker,
      cancellation,
      durable: () => journal.durable(),
      spawned(leader) {
        started = { pid: leader.pid, unwatch: endWithThisProcess(leader) }
        journal.record({ type: 'service.started', name: masker.text(name), leader })
      },
      begun: begun.resolve,
      emit(stream, data) {
        if (stream === 'stdout' || stream === 'stderr') output = (output + String(data)).slice(-TAIL)
        journal.recordProgress({ type: 'service.emitted', name: masker.text(name), stream, data })
      },
    }
    const ended = (exitCode?: number) => {
      this.running.delete(name)
      if (files) files.services--
      started?.unwatch()
      if (started) journal.record({ type: 'service.ended', name: masker.text(name), exitCode })
      return exitCode
    }
    if (files) files.services++
    if (files) files.mayHaveDrifted = true
    const exited = handled(
      runProcess(host, command, args, { ...options, linger: 0, maxOutput: 0 }).then(
        ({ exitCode }) => ended(exitCode),
        (error: unknown) => {
          ended()
          if (error !== cancellation.reason) throw error
          return undefined
        },
      ),
    )
    const stop = async () => {
      cancellation.cancel(new StepError('cancelled', `Service "${name}" was stopped.`))
      await exited.catch(ignore)
    }

    async function becomeReady(): Promise<Service> {
      const left = countdownOf(options.readyTimeout ?? READY_TIMEOUT)
      const failure = (what: string) =>
        new StepError('service_not_ready', `Service "${name}" ${what}. ${output.slice(-SHOWN).trim()}`.trim())
      // Cancelled by whichever comes first: its end, the deadline or the caller's signal.
      const waiting = new Cancellation()
      const giveUp = () => waiting.cancel(new StepError('cancelled', `The start of service "${name}" was cancelled.`))
      exited.then(
        (code) => (code === undefined ? giveUp() : waiting.cancel(failure(`exited with ${code} before it was ready`))),
        (error: Error) => waiting.cancel(error),
      )
      void waiting.untilDue(left).then(() => waiting.cancel(failure('was not ready in time')))
      options.signal?.addEventListener('abort', giveUp)
      if (options.signal?.aborted) giveUp()

      const covered = (await waiting.until(begun.promise)) ?? []
      while (!waiting.reason && !(await waiting.until(isReady(options, output))))
        await waiting.untilDue(countdownOf(READY_CHECK_MS))
      const { reason } = waiting
      giveUp()
      options.signal?.removeEventListener('abort', giveUp)
      if (reason) return stop().then(() => Promise.reject(reason))
      return {
        exited,
        stop,
        output: () => output.slice(-SHOWN),
        signal: (signal) => sendSignal(-(started?.pid as number), signal),
        findUncovered: (text) => copy && findUncovered(copy, covered, text),
      }
    }
    return { ready: becomeReady(), stop }
  }
}
