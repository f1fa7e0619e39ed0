import { existsSync } from 'node:fs'
import type { Command } from 'commander'
import { requestSession, SessionError, type Store, subscribe, UsageError } from '../../index.js'
import { safe } from '../../server/text.js'
import { type CommonOptions, duration, examples, labels, sessionId } from '../arguments.js'
import { note, print, printJson, suggestion } from '../output.js'
import { type NewSessionFlags, sessionOptions } from '../rigs.js'
import { withSeed } from '../seed.js'
import { readValue, TEXT_HELP, VALUE_HELP } from '../values.js'

interface Options extends CommonOptions, NewSessionFlags {
  seed?: string
  text?: boolean
  wait?: number
}

export default (command: Command) =>
  command
    .description('Ask whichever worker knows a loop to start a session, and print its id.')
    .argument('<loop>', "the loop's name")
    .argument('[input]', `its first input: ${VALUE_HELP}`)
    .option('--seed <dir|ref|id@seq>', 'start it with a copy of these files')
    .option('--id <id>', 'its id', sessionId)
    .option('--label <name=value>', 'label it (repeatable)', labels)
    .option('--text', TEXT_HELP)
    .option('--wait <time>', 'how long to wait for it to start; the request stands after that (default: 10s)', duration)
    .addHelpText('after', examples("belay spawn fixer --seed . 'fix the build'"))
    .action(async (loop: string, given: string | undefined, options: Options) => {
      if (/\.[cm]?[jt]s$/.test(loop) && existsSync(loop)) {
        throw new UsageError('invalid_argument', `Give the loop's name, which "belay worker ${loop}" prints.`)
      }
      const input = await readValue(given, options)
      await withSeed(options, async (store, seed) => {
        const handle = await requestSession(store, loop, ...sessionOptions(options, seed))
        const turnId = given === undefined ? undefined : (await handle.submit(input)).turnId
        const started = await startsWithin(store, handle.id, options.wait ?? 10_000)
        await (options.json ? printJson({ sessionId: handle.id, turnId, started }) : print(handle.id))
        if (started) return
        note(`It has not started yet. It will when a worker runs the loop "${safe(loop)}".`)
        note(`To take the request back: ${suggestion('rm', handle.id)}`)
      })
    })

async function startsWithin(store: Store, id: string, ms: number): Promise<boolean> {
  const signal = AbortSignal.timeout(Math.min(Math.ceil(ms), 2 ** 31 - 1))
  for await (const event of subscribe(store, id, { signal })) {
    if (event.type !== 'session.entered') continue
    if (event.state === 'live') return true
    if (event.state === 'failed')
      throw new SessionError('session_failed', `Session ${id} could not start: ${event.error?.message}`)
  }
  return false
}
