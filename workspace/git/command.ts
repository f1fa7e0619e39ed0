import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { Readable } from 'node:stream'
import { buffer, text } from 'node:stream/consumers'
import { pipeline } from 'node:stream/promises'
import { hasCode, hasKind, SnapshotError, UsageError } from '../../errors.js'
import { nameFromBytes, nameToBytes } from '../format/names.js'

/** Runs git, and resolves to its output without the last line's ending. Stray bytes are kept, as in names. */
export type Git = (args: readonly string[], input?: string | Readable) => Promise<string>

/** A session that worked in place could write these even in the user's repository. */
const RUN_NOTHING = ['-c', 'core.hooksPath=/dev/null', '-c', 'core.fsmonitor=false']

export function gitIn(cwd: string, env: NodeJS.ProcessEnv): Git {
  return async (args, input = '') => {
    const child = spawn('git', [...RUN_NOTHING, ...args], { cwd, env })
    await once(child, 'spawn').catch((error: unknown) => {
      throw hasCode(error, 'ENOENT') ? new UsageError('unsupported_system', 'This needs git. Install it.') : error
    })
    // If git stops reading, its exit code tells why.
    pipeline(typeof input === 'string' ? Readable.from([nameToBytes(input)]) : input, child.stdin).catch(() => {})
    const [output, errors] = await Promise.all([buffer(child.stdout), text(child.stderr), once(child, 'close')])
    if (child.exitCode === 0) return nameFromBytes(output).replace(/\n$/, '')
    throw new SnapshotError('write_failed', `git ${args[0]} failed: ${errors.trim()}`)
  }
}

/** For `catch`, after a question that git answers with its exit code. */
export function unlessRefused(error: unknown): undefined {
  if (!hasKind(error, 'write_failed')) throw error
}

/** This process's environment, without the variables whose names match. */
export const envWithout = (names: RegExp) =>
  Object.fromEntries(Object.entries(process.env).filter(([name]) => !names.test(name)))
