import type { Command } from 'commander'
import { hasKind } from '../errors.js'
import type { Applied } from '../index.js'
import { clip, count, safe, shortRef } from '../server/text.js'
import { type CommonOptions, repeated } from './arguments.js'
import { note, printChanges, printJson, suggestion, tint } from './output.js'
import { stopSignal } from './signals.js'

// What `apply` and `undo` share.

const MAX_LINES_SHOWN = 200

export type MergeFlags = CommonOptions & { dryRun?: boolean; all?: boolean; markers?: boolean; path?: string[] }

export const withMergeFlags = (command: Command) =>
  command
    .option('--path <path>', "only this file or folder, from the project's top (repeatable)", repeated)
    .option('--markers', 'write lines that conflict between markers, as git does')
    .option('-n, --dry-run', 'only check for conflicts, and list what would change')
    .option('-a, --all', 'also write what git ignores')

function showConflict(error: Error & { paths?: string[]; lines?: Record<string, string> }) {
  const files = Object.entries(error.lines ?? {})
  const lines = files.flatMap(([path, text]) => [
    tint.bold(safe(path)),
    ...text
      .trimEnd()
      .split(/\r?\n/)
      .map((line) => safe(clip(line, 300))),
  ])
  for (const line of lines.slice(0, MAX_LINES_SHOWN)) note(line)
  if (lines.length > MAX_LINES_SHOWN) note(tint.dim(`… and ${lines.length - MAX_LINES_SHOWN} more lines`))
  if (files.length > 0 && files.length === error.paths?.length)
    error.message += ' Or pass --markers, and settle them by hand.'
}

/** Runs a merge into `dir`, and says what it did. Resolves to its result. */
export async function merging<T extends Applied>(
  dir: string,
  { dryRun, all, markers, path, json }: MergeFlags,
  merge: (options: {
    dryRun?: boolean | undefined
    includeIgnored?: boolean | undefined
    markers?: boolean | undefined
    paths?: string[] | undefined
  }) => Promise<T>,
): Promise<T> {
  // A first Ctrl-C lets it finish, so that the folder is not left half changed and the undo is printed.
  if (!dryRun) stopSignal()
  const result = await merge({ dryRun, includeIgnored: all, markers, paths: path }).catch((error: unknown) => {
    if (!json && hasKind(error, 'conflict')) showConflict(error)
    throw error
  })
  const { changes, ignored, conflicts, undo } = result
  const hasWritten = undo[0] !== undo[1]
  if (conflicts.length > 0) process.exitCode = 1
  if (json) {
    await printJson({
      dir,
      changes,
      ignored,
      conflicts,
      undo: hasWritten ? { from: undo[0], ref: undo[1] } : undefined,
    })
    return result
  }

  await printChanges(changes)
  const passedOver = clip(ignored.join(', '), 300)
  const which = all ? 'may not have been captured' : 'git ignores (see --all) or .belayignore excludes'
  if (passedOver) note(`Passed over what ${which}: ${safe(passedOver)}`)
  if (conflicts.length > 0) note(`Conflict markers in: ${safe(clip(conflicts.join(', '), 300))}`)
  const files = count(changes.length, 'file')
  if (!hasWritten) note(dryRun ? `Would change ${files}.` : 'Nothing to change.')
  else note(`Changed ${files}. To undo: ${suggestion('apply', '--from', shortRef(undo[0]), shortRef(undo[1]), dir)}`)
  return result
}
