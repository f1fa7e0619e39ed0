import { type Command, Option } from 'commander'
import { branchSession, type Store } from '../../index.js'
import { count, safe } from '../../server/text.js'
import { type CommonOptions, examples } from '../arguments.js'
import { commitLine, noteOtherBranch } from '../commits.js'
import { resolvePoint } from '../names.js'
import { note, paint, print, printJson } from '../output.js'
import { storeAction } from '../store.js'

type Options = CommonOptions & { steps?: boolean; repo?: string; only?: string }

export default (command: Command) =>
  command
    .description(
      "Make a new git branch of a session's commits, and of what it left uncommitted. Your files, index and HEAD stay as they are.",
    )
    .argument('<moment>', 'ID or ID@SEQ')
    .argument('[name]', 'the name of the branch (default: belay/ID)')
    .option('--steps', 'one commit for each step (default: for each turn)')
    .option('--repo <dir>', 'the repository (default: the one that the seed came from)')
    .addOption(new Option('--only <branch>', "bring just this branch of the session's copy").conflicts('steps'))
    .addHelpText('after', examples('belay branch 3f9a', 'belay branch 3f9a@20 fix-login --steps'))
    .action(storeAction(branch))

async function branch(store: Store, moment: string, name: string | undefined, { steps, repo, only, json }: Options) {
  const { id, seq } = await resolvePoint(store, moment)
  const made = await branchSession(store, id, { name, to: seq, steps, repo, only })
  if (json) return printJson(made)

  const { branch, commits, missingParent } = made
  await print(commits.map((commit) => commitLine(commit, paint)))
  if (missingParent) note(`Session ${safe(missingParent)} is not in this store, so the work begins at the fork.`)
  if (commits.some(({ from }) => from === 'seed'))
    note('The session changed files that had uncommitted edits. Those edits have a commit of their own.')
  if (branch) note(`Made the branch ${safe(branch)} in ${safe(made.repo)}, with ${count(commits.length, 'commit')}.`)
  else note(`Session ${id} has nothing to bring, so no branch was made.`)
  for (const other of made.otherBranches) noteOtherBranch(seq ? `${id}@${seq}` : id, other)
}
