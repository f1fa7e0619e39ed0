import { execFile } from 'node:child_process'
import { mkdtemp, rm, writeFile } from 'node:fs/promises'
import { devNull, tmpdir } from 'node:os'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { hasCode, UsageError } from '../../errors.js'

const NAMES = ['yours', 'base', 'session']
/** git exits with the number of conflicts, up to this. */
const MOST_CONFLICTS = 127

export interface MergedLines {
  readonly bytes: Buffer
  /** If so, the bytes have conflict markers. */
  readonly hasConflicts: boolean
}

/** Merges two edits of one text, in any encoding. git does it, so that the result is the one that people expect. */
export async function mergeLines(ours: Buffer, base: Buffer, theirs: Buffer): Promise<MergedLines> {
  const cwd = await mkdtemp(join(tmpdir(), 'belay-merge-'))
  // No repository and no settings, which could change the result.
  const env = { PATH: process.env.PATH, GIT_DIR: devNull, GIT_CONFIG_GLOBAL: devNull, GIT_CONFIG_NOSYSTEM: '1' }
  try {
    await Promise.all([ours, base, theirs].map((bytes, index) => writeFile(join(cwd, `${NAMES[index]}`), bytes)))
    const settings = { cwd, env, encoding: 'buffer', maxBuffer: Infinity } as const
    const { stdout } = await promisify(execFile)('git', ['merge-file', '--stdout', ...NAMES], settings)
    return { bytes: stdout, hasConflicts: false }
  } catch (error) {
    const { code, stdout } = error as { code: unknown; stdout: Buffer }
    if (typeof code === 'number' && code <= MOST_CONFLICTS) return { bytes: stdout, hasConflicts: true }
    if (!hasCode(error, 'ENOENT')) throw error
    throw new UsageError(
      'unsupported_system',
      'Both sides changed a file, and merging its lines needs git. Install it.',
    )
  } finally {
    await rm(cwd, { recursive: true, force: true })
  }
}

/** The parts of a merged text that are between conflict markers, with the markers. */
export const conflictsIn = (bytes: Buffer): string =>
  (bytes.toString().match(/^<{7} yours\r?\n[^]*?^>{7} session\r?\n/gm) ?? []).join('')
