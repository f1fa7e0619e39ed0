import { type Command, Option } from 'commander'
import { messageOf } from '../../errors.js'
import { type Captured, diff, type FilePatch, patch, presentFiles, type Store, UsageError } from '../../index.js'
import { count, safe } from '../../server/text.js'
import { type CommonOptions, examples, MOMENT_HELP, repeated } from '../arguments.js'
import { cannotCapture, type Moment, resolveMoment, seedOf } from '../names.js'
import { note, oneLine, paint, print, printChanges, printContent, printJson, table } from '../output.js'
import { storeAction } from '../store.js'

const BAR_WIDTH = 40

type Options = CommonOptions & {
  stat?: boolean
  nameStatus?: boolean
  all?: boolean
  path?: string[]
  renames: boolean
}

export default (command: Command) =>
  command
    .description('Show what changed between two moments, or in one session since its seed, as a patch for git apply.')
    .argument('<moment>', MOMENT_HELP)
    .argument('[later]', 'the moment to compare it with')
    .option('--stat', 'count the changed lines of each file')
    .addOption(new Option('--name-status', 'list the changed files').conflicts('stat'))
    .option('--path <path>', 'only this file or folder (repeatable)', repeated)
    .option('--no-renames', 'show a renamed file as removed and added')
    .option('-a, --all', 'also show .git, and what git ignores')
    .addHelpText(
      'after',
      examples('belay diff 3f9a', 'belay diff 3f9a@12 3f9a@20 --stat', 'belay diff 3f9a --path src | git apply'),
    )
    .action(storeAction(show))

/** For a running session that is named without a seq, the files as they are now. */
async function resolveNow(store: Store, name: string): Promise<Moment> {
  const moment = await resolveMoment(store, name)
  if (moment.state?.state !== 'live' || name.includes('@')) return moment
  try {
    return { ...moment, ...(await presentFiles(store, moment.state.id)) }
  } catch (error) {
    if (!cannotCapture(error)) throw error
    note(
      oneLine(`This is the last checkpoint of session ${moment.state.id}, not its present files. ${messageOf(error)}`),
    )
    return moment
  }
}

async function momentsOf(store: Store, first: string, second: string | undefined): Promise<[Captured, Captured]> {
  const moment = await resolveNow(store, first)
  if (second !== undefined) return [moment, await resolveNow(store, second)]
  if (moment.state) return [await seedOf(store, moment.state.id), moment]
  throw new UsageError('invalid_argument', 'A ref has no seed to compare it with. Give a second ref or moment.')
}

async function show(store: Store, first: string, second: string | undefined, options: Options) {
  const [{ ref: before, capture: baseCapture }, { ref: after, capture }] = await momentsOf(store, first, second)
  const scope = { paths: options.path, hideIgnored: !options.all, renames: options.renames, baseCapture, capture }
  if (options.stat) return showStat(patch(store, before, after, { ...scope, binary: false }), options)
  if (options.json) return printJson(await diff(store, before, after, scope))
  if (options.nameStatus) return printChanges(await diff(store, before, after, scope))

  async function* pieces() {
    for await (const { bytes } of patch(store, before, after, { ...scope, binary: !process.stdout.isTTY })) yield bytes
  }
  await printContent(pieces(), colourPatch)
}

/** One file's patch. */
function colourPatch(text: string): string {
  let isInHunks = false
  return text.replace(/^.+/gm, (line) => {
    isInHunks ||= line.startsWith('@@')
    if (!isInHunks) return paint.bold(line)
    return ({ '@': paint.cyan, '+': paint.green, '-': paint.red }[line[0] as '@'] ?? String)(line)
  })
}

async function showStat(patches: AsyncIterable<FilePatch>, { json }: Options) {
  const files: (Omit<FilePatch, 'bytes' | 'form'> & { binary: boolean })[] = []
  for await (const { path, from, change, form, added, removed } of patches)
    files.push({ path, from, change, binary: form !== 'text', added, removed })
  if (json) return printJson(files)
  if (files.length === 0) return

  const scale = BAR_WIDTH / files.reduce((most, { added, removed }) => Math.max(most, added + removed), BAR_WIDTH)
  const bar = (mark: string, lines: number) => mark.repeat(Math.ceil(lines * scale))
  const rows = files.map(({ path, from, binary, added, removed }) => [
    ` ${safe(from === undefined ? path : `${from} => ${path}`)}`,
    `| ${binary ? 'binary' : added + removed}`,
    paint.green(bar('+', added)) + paint.red(bar('-', removed)),
  ])
  const total = (field: 'added' | 'removed') => files.reduce((sum, file) => sum + file[field], 0)
  const insertions = count(total('added'), 'insertion')
  const deletions = count(total('removed'), 'deletion')
  await print([...table(rows), ` ${count(files.length, 'file')} changed, ${insertions}(+), ${deletions}(-)`])
}
