import { gitWorkBetween, type Store } from '../index.js'
import { clip, count, safe, shortRef } from '../server/text.js'
import { note, suggestion, tint } from './output.js'

const COMMITS_SHOWN = 10

export const commitLine = ({ commit, subject }: { commit: string; subject: string }, colours = tint) =>
  `${colours.yellow(shortRef(commit))} ${clip(subject, 100)}`

/** `moment` is `ID` or `ID@SEQ`. */
export function noteOtherBranch(moment: string, name: string): void {
  note(
    `To bring its branch ${safe(name)} home: ${suggestion('branch', moment, `belay/${moment}-${name}`, '--only', name)}`,
  )
}

/** Names the commits and branches that a session made in its copy between two refs, and says how to get them. */
export async function noteCommits(store: Store, moment: string, before: string, after: string): Promise<void> {
  const { commits, branches } = await store.retry(() => gitWorkBetween(store, before, after))
  if (commits.length === 0 && branches.length === 0) return
  const names = clip(branches.map(({ name }) => name).join(', '), 200)
  const made = [
    ...(commits.length > 0 ? [`made ${count(commits.length, 'commit')}`] : []),
    ...(names ? [`set the ${branches.length > 1 ? 'branches' : 'branch'} ${names}`] : []),
  ]
  note(`In its copy, it ${made.join(' and ')}.`)
  if (commits.length > COMMITS_SHOWN) note(tint.dim(`… ${commits.length - COMMITS_SHOWN} earlier`))
  for (const commit of commits.slice(-COMMITS_SHOWN)) note(commitLine(commit))
  const [other] = branches
  if (other && !branches.some(({ isCurrent }) => isCurrent)) noteOtherBranch(moment, other.name)
  else note(`To bring that home: ${suggestion('branch', moment)}`)
}
