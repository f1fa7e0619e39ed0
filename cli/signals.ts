import { constants } from 'node:os'
import { signalCommands } from '../index.js'
import { note } from './output.js'

const STOPS = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const

/** The exit code that a shell reports for a process that this signal ended. */
export const exitCodeFor = (signal: NodeJS.Signals) => 128 + constants.signals[signal]

const asked = new AbortController()
/** Aborts at the first request to stop, with the signal's name as its reason, in a command that calls `onStop`. */
export const askedToStop: AbortSignal = asked.signal

/** The exit code of a command that has been asked to stop. */
export const stopCode = () => exitCodeFor(askedToStop.reason ?? 'SIGINT')

/**
 * Has Ctrl-Z take effect between writes, since a process that is stopped inside one keeps an embedded store locked.
 * A handler runs only between them, because each write takes its lock and gives it up without yielding.
 */
export function suspendSafely(): void {
  if (process.listenerCount('SIGTSTP') > 0) return
  process.on('SIGTSTP', () => {
    signalCommands('SIGSTOP')
    process.once('SIGCONT', () => signalCommands('SIGCONT'))
    process.kill(process.pid, 'SIGSTOP')
  })
}

/** From now on Ctrl-C, SIGTERM and SIGHUP call `handle`, instead of ending the process. `times` counts from 1. */
export function onStop(handle: (signal: NodeJS.Signals, times: number) => void): void {
  let times = 0
  for (const signal of STOPS) {
    process.on(signal, () => {
      asked.abort(signal)
      handle(signal, ++times)
    })
  }
}

/** From now on the first request to stop only aborts the returned signal, and the second ends the process. */
export function stopSignal(): AbortSignal {
  onStop((signal, times) => times > 1 && process.exit(exitCodeFor(signal)))
  return askedToStop
}

/** Runs work that cleans up after itself when its signal aborts. Being stopped is then an exit code, not an error. */
export async function stoppable(work: (signal: AbortSignal) => Promise<unknown>, signal = stopSignal()): Promise<void> {
  try {
    await work(signal)
  } catch (error) {
    if (!signal.aborted) throw error
    note('Stopped.')
    process.exitCode = stopCode()
  }
}
